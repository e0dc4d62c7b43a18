import json
import sqlite3
from contextlib import closing

import pytest

from chaos import events
from chaos.evaluate.evaluator import Evaluator
from chaos.scenario import FaultChoice, Moment, Waiver
from chaos.store.folder import RunFolder, is_running
from chaos.store.journal import FORMAT, Journal, read_journal
from chaos.store.log_copy import LOG_PARTS, LogCopy
from chaos.target.guardian import Guardian, RunCommand
from chaos.util.errors import UsageError
from chaos.util.text import Redactor
from tests.checks.story import CORRUPT, Story, attempt, incident

KEY = "sk-not-a-real-key"


def store(path, *told):
    with closing(Journal(path, Redactor([KEY]))) as journal:
        return [journal.append(event) for event in told]


def test_a_stored_run_is_judged_as_it_was_live(tmp_path):
    story = Story(faults=[FaultChoice("kill-engine", [Moment("40%")])], waivers=[Waiver("l*", "x")])
    story.busy().kill(200, 260, exit_status=0).requests(attempt(201, "cut")).settle(270)
    story.tell(events.Logged(280, incident("cancelled_error", 280), 3), events.ServerSample(281, 2))
    story.sign(300, "log", incident("engine_death", 300)).back(360)
    live = story.requests(attempt(400, violations=[CORRUPT])).end()
    store(tmp_path / "journal", *story.events)
    evaluator = Evaluator()
    for event in read_journal(tmp_path / "journal"):
        evaluator.observe(event)
    assert evaluator.verdict() == live
    assert len(live.findings) == 4


def test_secrets_and_lone_surrogates_do_not_reach_the_journal(tmp_path):
    (kept,) = store(tmp_path / "journal", events.RecoveryFailed(1, f"Bad {KEY} \ud800"))
    assert kept.reason == "Bad [redacted] \\ud800"
    assert list(read_journal(tmp_path / "journal")) == [kept]


def test_a_journal_that_cannot_be_written_says_so_and_the_run_goes_on(tmp_path):
    journal = Journal(tmp_path / "journal", Redactor())
    journal.close()
    assert journal.append(events.Listening(1)) == events.Listening(1)
    assert journal.failure


def test_a_newer_format_is_refused(tmp_path):
    store(tmp_path / "journal")
    with closing(sqlite3.connect(tmp_path / "journal")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(UsageError, match="Upgrade vllm-chaos"):
        list(read_journal(tmp_path / "journal"))


@pytest.mark.parametrize("content", [None, b"", b"words " * 100])
def test_what_is_no_journal_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "journal").write_bytes(content)
    with pytest.raises(UsageError, match="not a readable journal"):
        list(read_journal(tmp_path / "journal"))


def test_a_folder_holds_one_run(tmp_path):
    folder = RunFolder(str(tmp_path))
    folder.write_verdict(Story().busy().end())
    assert is_running(tmp_path)
    with pytest.raises(UsageError, match="A soak is running"):
        RunFolder(str(tmp_path), may_exist=True)
    folder.unlock()
    assert not is_running(tmp_path)
    with pytest.raises(UsageError, match="already holds a run"):
        RunFolder(str(tmp_path))
    assert json.loads((tmp_path / "verdict.json").read_text())["verdict"] == "pass"


def test_a_run_that_never_began_leaves_nothing(tmp_path):
    folder = RunFolder(str(tmp_path / "run"))
    folder.discard()
    assert list(tmp_path.iterdir()) == []


def test_the_log_copy_hides_a_key_that_comes_in_pieces(tmp_path):
    with closing(LogCopy(tmp_path / "log", Redactor([KEY]))) as copy:
        for byte in f"a {KEY}\nb {KEY}".encode():
            copy.write(bytes([byte]))
    assert (tmp_path / "log").read_text() == "a [redacted]\nb [redacted]"


def test_the_log_copy_keeps_only_its_newest_parts(tmp_path):
    copy = LogCopy(tmp_path / "log", Redactor(), part_bytes=10)
    for number in range(101):
        copy.write(b"%04d\n" % number)
    assert len(list(tmp_path.iterdir())) == LOG_PARTS
    assert (tmp_path / "log.1").read_text() + (tmp_path / "log").read_text() == "0098\n0099\n0100\n"


def test_a_soak_that_is_refused_leaves_the_running_one_its_room(tmp_path):
    folder = RunFolder(str(tmp_path))
    before = {file.name: file.stat().st_size for file in tmp_path.iterdir()}
    with pytest.raises(UsageError, match="A soak is running"):
        RunFolder(str(tmp_path), may_exist=True)
    assert {file.name: file.stat().st_size for file in tmp_path.iterdir()} == before
    folder.unlock()


def test_a_resumed_run_withdraws_its_reports_too(tmp_path):
    folder = RunFolder(str(tmp_path))
    for name in ("verdict.json", "junit.xml", "report.html", "summary.md"):
        (tmp_path / name).touch()
    folder.withdraw_verdict()
    folder.unlock()
    assert list(tmp_path.iterdir()) == [folder.journal]


@pytest.mark.parametrize("fits_in_memory", [True, False])
def test_events_wait_for_room_on_the_disk(tmp_path, monkeypatch, fits_in_memory):
    if not fits_in_memory:
        monkeypatch.setattr("chaos.store.journal.MAX_WAITING", 100)
    told = [events.Listening(at) for at in range(20)]
    with closing(Journal(tmp_path / "journal", Redactor())) as journal:
        journal._database.execute("PRAGMA query_only = ON")
        for event in told[:-2]:
            journal.append(event)
        assert journal.failure
        journal._database.execute("PRAGMA query_only = OFF")
        for event in told[-2:]:
            journal.append(event)
    assert (list(read_journal(tmp_path / "journal")) == told) == fits_in_memory
    assert (journal.failure is None) == fits_in_memory


def test_a_killed_guardian_hands_on_the_duties_that_stand(tmp_path):
    guardian = Guardian()
    with pytest.raises(TypeError, match="takes a RunCommand"):
        guardian.entrust(lambda: None)
    guardian.entrust(RunCommand(["touch", str(tmp_path / "standing")]))
    guardian.entrust(RunCommand(["touch", str(tmp_path / "withdrawn")]))()
    guardian._process.kill()
    guardian._process.wait()
    guardian.revive()
    guardian.close()
    assert list(tmp_path.iterdir()) == [tmp_path / "standing"]
