from contextlib import closing

import pytest

from chaos.monitors.log_file import LogFile
from chaos.util.errors import UsageError


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log").write_text("before the run\n")
    return tmp_path / "log"


@pytest.fixture
def log(path):
    with closing(LogFile(path)) as log:
        yield log


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_it_starts_at_the_end(log, path):
    assert log.read() == b""
    append(path, "new\n")
    assert [log.read(), log.read()] == [b"new\n", b""]


@pytest.mark.parametrize("text", ["short\n", "longer than what the file held before\n"])
def test_truncation(log, path, text):
    path.write_text(text)
    assert log.read() == text.encode()


def test_rotation_loses_nothing_of_either_file(log, path):
    old = path.rename(path.with_name("log.1"))
    path.touch()
    assert log.read() == b""
    append(old, "last\n")
    append(path, "first\n")
    assert [log.read(), log.read(), log.read()] == [b"last\n", b"first\n", b""]


def test_a_deleted_file_is_out_of_sight_until_there_is_another(log, path):
    path.unlink()
    with pytest.raises(FileNotFoundError):
        log.read()
    path.write_text("again\n")
    assert log.read() == b"again\n"


def test_a_moved_file_that_still_grows_stays_in_sight(log, path):
    append(path.rename(path.with_name("log.1")), "more\n")
    assert [log.read(), log.read()] == [b"more\n", b""]


@pytest.mark.parametrize(("name", "why"), [("missing", "No such file"), ("", "Not a regular")])
def test_what_cannot_be_followed_is_refused(tmp_path, name, why):
    with pytest.raises(UsageError, match=f"--server-log .*{why}"):
        LogFile(tmp_path / name)
