"""No command changes a file that it did not create."""

import shutil

import pytest

from chaos.repro.replay import _remember
from chaos.repro.shrink import _claim
from chaos.store import log_copy
from chaos.store.bundle import Replays
from chaos.store.folder import RunFolder
from chaos.util.errors import UsageError
from tests.harness import ROOT, soak
from tests.repro.commands import command

OF_A_REPORT = ["summary.md", "report.html", "junit.xml", "verdict.json"]
OF_A_RUN = ["server.log", "server-2.log.1", "locust.log", "stacks-1.txt", "journal.sqlite-wal"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", [*OF_A_REPORT, *OF_A_RUN, ".verdict.json", "bundles"])
def test_a_soak_refuses_a_folder_with_such_a_file(tmp_path, name, resume):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match=f"{name} is not a file that vllm-chaos wrote"):
        RunFolder(str(tmp_path), resume)
    assert contents(tmp_path) == {name: b"mine"}


def test_nothing_is_written_through_a_link(tmp_path):
    for name in ("server.log", "repro.py"):
        (tmp_path / name).symlink_to("elsewhere")
    with pytest.raises(UsageError, match=r"server\.log is not a file"):
        RunFolder(str(tmp_path))
    with pytest.raises(UsageError, match=r"already holds repro\.py"):
        _claim(tmp_path)


def test_other_files_outlast_a_low_disk_and_a_run_that_never_began(tmp_path, monkeypatch):
    mine = dict.fromkeys(["server-old.log", "server.log.gz", "journal.sqlite.bak"], b"mine")
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    folder = RunFolder(str(tmp_path))
    monkeypatch.setattr(log_copy, "LOW_DISK_BYTES", 2**80)
    log_copy.make_room(tmp_path, keep=0)
    folder.discard()
    folder.unlock()
    assert contents(tmp_path) == mine


def test_the_log_of_a_run_that_never_began_is_ours_until_someone_changes_it(tmp_path):
    for _ in range(2):
        folder = RunFolder(str(tmp_path))
        folder.server_log(0).write_text("It could not start.")
        folder.discard()
        folder.unlock()
    (tmp_path / "server.log").write_text("mine")
    with pytest.raises(UsageError, match=r"server\.log is not a file"):
        RunFolder(str(tmp_path))


@pytest.mark.parametrize("log", ["run/server.log", "link.log"])
def test_a_log_is_not_copied_into_itself(tmp_path, log):
    (tmp_path / "link.log").symlink_to("run/server.log")
    run = soak(tmp_path, "--url", "http://127.0.0.1:1", "--server-log", log)
    assert (run.status, "is a file that the run in run would write" in run.output) == (2, True)


def test_a_report_replaces_only_its_own_files(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "old")
    for _ in range(2):
        assert command(tmp_path, "report", "old", "--out", "run").status == 1
    (tmp_path / "run/summary.md").write_text("mine")
    before = contents(tmp_path / "run")
    run = command(tmp_path, "report", "old", "--out", "run")
    assert (run.status, contents(run.folder)) == (2, before)
    assert "summary.md is not a file that vllm-chaos wrote" in run.output


def test_a_replay_keeps_its_count_in_no_file_of_another(tmp_path):
    (tmp_path / "made.replays").write_text("mine")
    _remember(tmp_path / "made.json", Replays(1, 1), None)
    assert contents(tmp_path) == {"made.replays": b"mine"}
