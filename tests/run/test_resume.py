"""Runs that are killed, resumed, or meet a changing host."""

import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from chaos import events
from chaos.config.settings import settings_of_each
from chaos.core.options import Options, options_from
from chaos.run.resume import earlier_run, read_past, require_whole
from chaos.store import log_copy
from chaos.store.journal import Journal, read_journal
from chaos.util.errors import UsageError
from chaos.util.text import Redactor
from tests.checks.story import Story, found
from tests.harness import clean_env, mock_command, soak, soaking, wait_until
from tests.run.servers import QUICK, attachable, deaths, family_of, survivors

slow = pytest.mark.slow
SCENARIO = """
duration = "8s"
users = 4
workloads = { chat = 1 }
faults = [{ name = "drop-all", at = "1s" }, { name = "kill-engine", at = "6s" }]
"""
# The system's clock jumps an hour ahead, then two back, in every process of ours.
STEPPING_CLOCK = """
import time
_true, _began = time.time, time.monotonic()
time.time = lambda: _true() + (0, 3600, -3600)[int(time.monotonic() - _began) % 3]
"""


def journalled(run, kind):
    return [one for one in read_journal(run.folder / "journal.sqlite") if isinstance(one, kind)]


def requests_in(tallies):
    return sum(count.requests for tally in tallies for count in tally.counts)


@slow
def test_a_killed_run_goes_on_with_its_time_counts_and_schedule(tmp_path):
    (tmp_path / "own.toml").write_text(SCENARIO)
    with soaking(tmp_path, "own.toml", "--resume", "--", *mock_command()) as first:
        first.wait_for("Fault drop-all is over")
        wait_until(lambda: requests_in(journalled(first, events.Tally)), what="a tally")
        family = family_of(first)
        first.process.kill()
        wait_until(lambda: not survivors(family), what="the end of every process")
    before = journalled(first, events.Tally)
    run = soak(tmp_path, "--resume", "--", *mock_command())
    assert (run.status, deaths(run)) == (0, (1, 0)), run.output
    assert run.verdict["faults"] == {"drop-all": 1, "kill-engine": 1}
    (resumed,) = journalled(run, events.RunResumed)
    assert resumed.load_seconds == before[-1].load_seconds > 0
    assert run.verdict["continuity"]["resumes"] == 1
    assert run.verdict["load_seconds"] >= 8
    assert run.totals["requests"] == requests_in(journalled(run, events.Tally))
    assert run.totals["requests"] > requests_in(before)
    verdict = run.verdict
    again = soak(tmp_path, "--resume", "--", *mock_command())
    assert (again.status, again.verdict) == (0, verdict)
    assert "Launching" not in again.output


@slow
def test_a_stopped_run_is_resumed_by_its_folder_alone(tmp_path):
    with attachable(tmp_path) as mock:
        with soaking(tmp_path, *QUICK, "--duration", "4s", "--url", mock.url) as first:
            first.wait_for("Load on")
            first.process.terminate()
            assert first.finish().status == 3
        run = soak(tmp_path, "--resume")
    assert run.status == 0, run.output
    assert len(journalled(run, events.RunEnded)) == 1


@slow
def test_a_fault_that_a_signal_cut_short_does_not_count_and_fires_again(tmp_path):
    storm = '{ name = "connection-storm", at = "1%", lasts = "4s", connections = 5 }'
    (tmp_path / "own.toml").write_text(f"faults = [{storm}]\nworkloads = {{ chat = 1 }}")
    with attachable(tmp_path) as mock:
        options = "--duration", "5s", "--url", mock.url, "--allow-disruption"
        with soaking(tmp_path, "own.toml", *options) as first:
            first.wait_for("Fault connection-storm")
            first.process.terminate()
            assert first.finish().verdict["faults"] == {"connection-storm": 0}, first.output
        run = soak(tmp_path, "--resume")
    assert (run.status, run.verdict["faults"]) == (0, {"connection-storm": 1}), run.output


@slow
def test_another_cause_gets_the_findings_bundle_and_keeps_it(tmp_path):
    def log_a_broken_scope(run, path, count):
        with (tmp_path / "mock.log").open("a") as log:
            log.write(
                f'Traceback (most recent call last):\n  File "{path}", line 1, in f\n    g()\n'
                "RuntimeError: Attempted to exit cancel scope in a different task\n"
            )
        wait_until(lambda: sum(one.count for one in journalled(run, events.Logged)) == count)

    with attachable(tmp_path) as mock:
        options = *QUICK, "--duration", "3m", "--users", "1", *mock.options("log")
        with soaking(tmp_path, *options) as first:
            first.wait_for("Load on")
            log_a_broken_scope(first, "mcp/client/a.py", 1)
            wait_until(lambda: journalled(first, events.BundleSaved))
            log_a_broken_scope(first, "other.py", 2)
            first.process.terminate()
            (before,) = first.finish().verdict["findings"]
        with soaking(tmp_path, "--resume", *options) as second:
            second.wait_for("Load on")
            log_a_broken_scope(second, "mcp/client/a.py", 3)
            second.process.terminate()
            (after,) = second.finish().verdict["findings"]
    assert before["bundle"] == after["bundle"] == "bundles/002-cancel-scope-cancel-scope.json"
    assert "other.py" in after["evidence"][0]


def stored(folder, story):
    with closing(Journal(folder / "journal.sqlite", Redactor())) as journal:
        for event in story.events:
            journal.append(event)
    return earlier_run(str(folder))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"duration": "1h"}, "--duration differs"),
        ({"workloads": "tools"}, "--workloads differs"),
        ({"stall_timeout": "7s"}, "--stall-timeout differs"),
        ({"preflight": True}, "began without --preflight"),
        ({"strict": True}, "began without --strict"),
        ({"scenario": "smoke"}, "has the scenario story"),
        ({"url": ["http://127.0.0.1:1,http://127.0.0.1:2"]}, "servers"),
    ],
)
def test_options_that_would_make_it_another_run_are_refused(tmp_path, given, message):
    earlier = stored(tmp_path, Story(users=4, seed=3))
    assert settings_of_each(Options(duration="15m"), earlier)[0].scenario.seed == 3
    with pytest.raises(UsageError, match=message):
        settings_of_each(options_from(given), earlier)


def test_a_resumed_run_may_wait_longer_for_its_server(tmp_path):
    (settings,) = settings_of_each(Options(startup_timeout="2h"), stored(tmp_path, Story(users=4)))
    assert settings.scenario.timeouts.startup == 7200


def test_a_replica_stays_lost_until_it_serves_again(tmp_path):
    story = Story().busy().sign(200, "exit").tell(events.RunResumed(300, 200, 100))
    story.events.append(events.Listening(301, replica=1))
    stored(tmp_path, story)
    assert read_past(tmp_path / "journal.sqlite").lost_replicas == {0}
    stored(tmp_path, SimpleNamespace(events=[events.ServerUp(302)]))
    assert read_past(tmp_path / "journal.sqlite").lost_replicas == set()


def test_a_run_whose_server_was_out_of_reach_at_the_end_is_over(tmp_path):
    for name, load_seconds in (("early", 899), ("due", 900)):
        (tmp_path / name).mkdir()
        story = Story().busy().sign(200, "refused")
        stored(tmp_path / name, story.tell(events.RunEnded(950, "stopped", "", load_seconds)))
        assert read_past(tmp_path / name / "journal.sqlite").is_over == (name == "due")


def test_findings_that_only_the_verdict_has_are_not_resumed_away(tmp_path):
    stored(tmp_path, story := Story().busy())
    past, verdict = read_past(tmp_path / "journal.sqlite"), tmp_path / "verdict.json"
    verdict.write_bytes(msgspec.json.encode(Story().busy().end()))
    require_whole(past, verdict)
    verdict.write_bytes(msgspec.json.encode(story.sign(200, "exit").end()))
    with pytest.raises(UsageError, match="findings that the journal lacks"):
        require_whole(past, verdict)


@slow
def test_a_replica_that_is_gone_does_not_keep_the_others_from_resuming(tmp_path):
    for name in ("sound", "faulty"):
        (tmp_path / name).mkdir()
    with (
        attachable(tmp_path / "sound") as sound,
        attachable(tmp_path / "faulty", "--defect", "engine-death:3") as faulty,
    ):
        urls = ["--url", faulty.url, "--url", sound.url]
        with soaking(tmp_path, *QUICK, "--duration", "3s", *urls) as first:
            first.wait_for("The server is down")
            first.process.terminate()
            first.finish()
        run = soak(tmp_path, "--resume")
    assert [one["verdict"] for one in run.verdict["replicas"]] == ["fail", "pass"], run.output


def resumed(story, at, started):
    story.tell(events.RunResumed(at, story.history.now, 100), events.Listening(at))
    return story.tell(events.ServerUp(at + 1), events.ServerSample(at + 2, started=started))


def test_a_gap_is_no_lifetime_and_a_death_before_it_still_counts():
    story = Story().busy().sign(200, "exit")
    verdict = resumed(story, 5000, None).end(at=5100)
    assert found(verdict) == {"engine_death:unknown-cause": "error"}
    assert verdict.continuity.gap_seconds == 4800
    assert verdict.strength.longest_lifetime_seconds < 200


@pytest.mark.parametrize(("started", "findings"), [(50, {}), (400, {"restarted-in-gap"})])
def test_a_restart_in_the_gap_is_pointed_out(started, findings):
    story = Story().busy().tell(events.ServerSample(200, started=50))
    assert set(found(resumed(story, 500, started).end())) == set(findings)


@slow
def test_a_stepping_clock_does_no_harm(tmp_path):
    (tmp_path / "clock.py").write_text(STEPPING_CLOCK)
    options = ["--duration", "5s", "--workers", "2", "--plugin", "clock.py"]
    run = soak(tmp_path, *QUICK, *options, "--faults", "kill-engine", "--", *mock_command())
    assert (run.status, run.totals["failed"], deaths(run)) == (0, 0, (1, 0)), run.output
    times = [tally.at for tally in journalled(run, events.Tally)]
    assert times == sorted(times)
    assert times[-1] - times[0] < 1800


@slow
def test_a_key_file_is_read_again_after_a_401(tmp_path):
    old, new = "the-first-key", "the-second-key"
    (key := tmp_path / "key").write_bytes(f"\ufeff{old}\r\n".encode())
    # The mock comes back from its kill with the second key, which is in the file by then.
    script = (
        f'key={old}; [ -e started ] && key={new} && echo $key > key; touch started; exec "$@" $key'
    )
    (tmp_path / "serve.sh").write_text(f"{script}\n")
    command = ["sh", "serve.sh", *mock_command("--api-key")]
    options = ["--duration", "3s", "--api-key-file", key, "--faults", "kill-engine"]
    run = soak(tmp_path, *QUICK, *options, "--", *command, env=clean_env())
    assert (run.status, deaths(run)) == (0, (1, 0)), run.output
    back_at = journalled(run, events.ServerUp)[-1].at
    later = [tally for tally in journalled(run, events.Tally) if tally.at > back_at]
    assert "ok" in {count.outcome for tally in later for count in tally.counts}
    assert not any(new.encode() in file.read_bytes() for file in run.files)


def test_old_logs_go_first_when_the_disk_runs_low(tmp_path, monkeypatch):
    for name in ("server.log", "server.log.1", "server.log.2", "server-2.log.3", "journal.sqlite"):
        (tmp_path / name).write_bytes(b"x")

    def usage(folder):
        return SimpleNamespace(free=log_copy.LOW_DISK_BYTES + 3 - len(list(folder.iterdir())))

    monkeypatch.setattr(log_copy.shutil, "disk_usage", usage)
    log_copy.LogCopy(tmp_path / "server.log", Redactor()).write(b"y\n")
    left = {file.name for file in tmp_path.iterdir()}
    assert left == {"server.log", "server.log.1", "journal.sqlite"}


@slow
def test_the_verdict_is_written_on_a_full_disk(tmp_path):
    (disk := tmp_path / "run").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if not Path("/proc/mounts").exists() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        with soaking(tmp_path, *QUICK, "--duration", "5s", "--", *mock_command()) as run:
            run.wait_for("Load on")
            with pytest.raises(OSError, match="No space"):
                (disk / "filler").write_bytes(bytes(5_000_000))
            run.finish()
        assert (run.status, run.totals["ok"] > 0) == (3, True), run.output
        assert "disk is full" in run.verdict["reasons"][0]
        assert "The journal can't be written" in run.output
    finally:
        subprocess.run(["umount", "-l", disk], check=True)
