"""A killed run whose -wal file is then lost or cut short."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from chaos import events
from chaos.run.resume import earlier_run, read_past
from chaos.store.journal import Journal
from chaos.util.errors import UsageError
from chaos.util.text import Redactor
from tests.checks.story import CORRUPT, Story, attempt
from tests.harness import ROOT, mock_command, soak, soaking, wait_until
from tests.run.servers import QUICK, family_of, survivors

HARMS = {
    "missing": lambda wal: wal.unlink(),
    "empty": lambda wal: wal.write_bytes(b""),
    "cut": lambda wal: wal.write_bytes(wal.read_bytes()[:3000]),
}
each_harm = pytest.mark.parametrize("harm", HARMS.values(), ids=list(HARMS))


def killed(tmp_path, is_being_read):
    """A copy of the folder of a run that has had a failure, and is still going."""
    (live := tmp_path / "live").mkdir()
    story = Story().busy()
    sound = len(story.events)
    story.requests(attempt(200, violations=[CORRUPT])).settle(210)
    with (
        closing(Journal(live / "journal.sqlite", Redactor())) as journal,
        closing(sqlite3.connect(live / "journal.sqlite")) as reader,
    ):
        for number, event in enumerate([*story.events, events.Tally(211), events.Tally(213)]):
            if number == sound and is_being_read:
                reader.execute("BEGIN")
                reader.execute("SELECT * FROM events").fetchall()
            journal.append(event)
        return shutil.copytree(live, tmp_path / "run")


def failures_in(folder):
    assert earlier_run(str(folder))
    return [finding.check for finding in read_past(folder / "journal.sqlite").evaluator.findings()]


@each_harm
def test_failures_do_not_depend_on_the_wal_file(tmp_path, harm):
    folder = killed(tmp_path, is_being_read=False)
    harm(folder / "journal.sqlite-wal")
    assert failures_in(folder) == [CORRUPT.check]


@each_harm
def test_a_failure_that_a_reader_kept_in_it_is_missed(tmp_path, harm):
    folder = killed(tmp_path, is_being_read=True)
    assert failures_in(folder) == [CORRUPT.check]
    harm(folder / "journal.sqlite-wal")
    with pytest.raises(UsageError, match="Resuming could forget failures"):
        earlier_run(str(folder))


def cut_near_its_end(wal):
    wal.write_bytes(wal.read_bytes()[:-100])


@pytest.mark.parametrize("harm", [*HARMS.values(), cut_near_its_end])
def test_a_killed_run_of_format_1_needs_it_whole(tmp_path, harm):
    live = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "live")
    (live / "verdict.json").unlink()
    with closing(sqlite3.connect(live / "journal.sqlite", isolation_level=None)) as database:
        database.execute("DELETE FROM events WHERE kind = 'RunEnded'")
        for _ in range(3):
            database.execute("INSERT INTO events SELECT * FROM events WHERE kind = 'BundleSaved'")
        folder = shutil.copytree(live, tmp_path / "run")
    assert "done-marker" in failures_in(folder)
    harm(folder / "journal.sqlite-wal")
    with pytest.raises(UsageError, match="Resuming could forget failures"):
        earlier_run(str(folder))


@pytest.mark.slow
def test_a_resumed_run_still_fails(tmp_path):
    options = [*QUICK, "--duration", "8s", "--resume", "--"]
    with soaking(tmp_path, *options, *mock_command("--defect", "no-done")) as first:
        first.wait_for("done-marker")
        family = family_of(first)
        first.process.kill()
        wait_until(lambda: not survivors(family), what="the end of every process")
    (first.folder / "journal.sqlite-wal").unlink()
    run = soak(tmp_path, *options, *mock_command())
    assert (run.status, "done-marker:missing:chat" in run.signatures()) == (1, True), run.output
