"""`vllm-chaos report`."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from chaos import events
from chaos.checks import Check
from chaos.cli import rebuild
from chaos.scenario import Duration, Gate, Waiver
from chaos.store.folder import RunFolder
from chaos.store.journal import Journal
from chaos.util.errors import UsageError
from chaos.util.text import Redactor
from tests.cli.test_commands import invoke
from tests.harness import CLI, clean_env, mock_command, soaking, wait_until
from tests.report.runs import BUILT_IN, MadeUpRun

FORMS = ("report.html", "junit.xml", "summary.md")


def status(*args):
    result = invoke("report", *args)
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
    return result.exit_code


def verdict_in(folder):
    return json.loads((folder / "verdict.json").read_text())


def test_an_eventful_run_of_hours_is_judged_as_it_was_live(tmp_path):
    run = MadeUpRun(replicas=2).load(60).kill(exit_status=0).load(3800, leak=2000).die()
    folder = run.load(10, failing="logprobs:nan:chat").save(tmp_path / "run")
    assert status(folder, "--out", tmp_path / "again") == 1
    own, again = verdict_in(folder), verdict_in(tmp_path / "again")
    assert {"leak:memory:api", "engine_death:KeyError"} < {f["signature"] for f in own["findings"]}
    for finding, twin in zip(own["findings"], again["findings"], strict=True):
        # Which fit first shows a leak depends on the events between the samples.
        slack = 60 * (finding["check"] == "leaks")
        assert finding.pop("first_at") == pytest.approx(twin.pop("first_at"), abs=slack)
    assert again == own


def test_a_run_whose_gauges_move_is_judged_as_it_was_live(tmp_path):
    run = MadeUpRun()
    for step in range(20):
        gauges = {"running": step, "waiting": 50 * step, "kv_usage": step / 20, "started": 1.0}
        run.tell(events.ServerSample(run.now, generated_tokens=9000 * step, **gauges))
        run.tell(events.ServerSample(run.now, generated_tokens=9001 * step, **gauges)).load(10)
    folder = run.save(tmp_path / "run")
    status(folder, "--out", tmp_path / "again")
    assert verdict_in(tmp_path / "again") == verdict_in(folder)


def test_a_killed_run_is_no_pass_and_its_limits_still_apply(tmp_path):
    sound = MadeUpRun().load(20).save(tmp_path / "sound", ending=None)
    assert status(sound) == 3
    assert "ended after 20s of 15m" in (sound / "summary.md").read_text()
    assert not (sound / "verdict.json").exists()
    slow = MadeUpRun(gate=Gate(inter_token=Duration(0.01))).load(20)
    assert status(slow.save(tmp_path / "slow", ending=None)) == 1


def test_a_live_run_is_no_pass_and_is_not_judged_as_if_over(tmp_path):
    run = MadeUpRun(gate=Gate(failure_rate=0.001)).load(2, failing="requests:cut")
    run.events[-1].troubles[0].check = "requests"
    folder = run.save(tmp_path / "run", ending=None)
    held = RunFolder(str(folder), may_exist=True)
    assert status(folder) == 3
    assert "still going" in (folder / "report.html").read_text()
    held.unlock()
    assert status(folder) == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], 0),
        (["--strict"], 1),
        (["--strict", "--waive", "aftermath:*=Known."], 0),
        (["--gate", "recovery=5s"], 1),
        (["--gate", "recovery=none", "--gate", "inter_token=1s"], 0),
        (["--scenario", "tight.toml"], 1),
        (["--scenario", "tight.toml", "--gate", "recovery=1m", "--waive", "logprobs:*=Yes."], 0),
    ],
)
def test_new_terms_leave_the_runs_own_files_alone(options, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tight.toml").write_text('[gate]\nrecovery = "5s"\n')
    run = MadeUpRun(waivers=[Waiver("logprobs:*", "Known.")]).load(20).kill(exit_status=0)
    folder = run.trouble("logprobs:nan").save(tmp_path / "run")
    assert status(folder) == 0
    before = {name: (folder / name).read_bytes() for name in (*FORMS, "verdict.json")}
    assert status(folder, *options) == expected
    assert before == {name: (folder / name).read_bytes() for name in before}
    if options:
        assert verdict_in(folder / "rejudged")["verdict"] == ("pass", "fail")[expected]
        assert "own verdict was PASS" in (folder / "rejudged" / "report.html").read_text()


def test_reading_a_run_leaves_nothing_in_its_folder(tmp_path):
    run = MadeUpRun().load(4).die()
    over, live, copy = run.save(tmp_path / "over"), tmp_path / "live", tmp_path / "copy"
    live.mkdir()
    journal = Journal(live / "journal.sqlite", Redactor())
    for event in run.events:
        journal.append(event)
    shutil.copytree(live, copy, ignore=shutil.ignore_patterns("*-shm"))
    for folder in over, live, copy:
        before = set(folder.iterdir())
        assert status(folder, "--out", tmp_path / "out") == 1
        assert set(folder.iterdir()) == before
    journal.close()
    (copy / "journal.sqlite-wal").unlink()
    assert status(copy, "--out", tmp_path / "out") == 1
    (copy / "journal.sqlite").write_bytes(b"")
    assert "left out journal.sqlite-wal" in str(invoke("report", copy).exception)


def test_a_folder_that_cannot_be_written_still_gives_its_verdict(tmp_path):
    folder = MadeUpRun().load(4).die().save(tmp_path / "run")
    # Permissions would not stop root.
    (folder / "junit.xml").mkdir()
    result = invoke("report", folder)
    assert "Verdict: FAIL" in result.stdout
    assert "not rebuilt; try --out DIR" in result.stderr
    assert result.exit_code == 1


@pytest.mark.parametrize(("log", "words"), [(True, "see run/server.log"), (False, "output says")])
def test_waiting_for_a_server_that_never_comes_up_says_so(log, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    held = RunFolder("run")
    Path("run/report.html").write_text("From while it was starting.")
    if log:
        held.server_log(0).write_text("Out of memory.")
    monkeypatch.setattr(rebuild.time, "sleep", lambda _: (held.discard(), held.unlock()))
    error = invoke("report", "run", "--wait").exception
    assert isinstance(error, UsageError)
    assert "ended before its load began" in str(error)
    assert words in str(error)
    assert not Path("run/report.html").exists()


class Grumbler(Check):
    """Stands for a plugin's check. Having no `name` of its own, it is not registered."""

    def __init__(self, history):
        super().__init__(history)
        self.name = "grumbler"

    def observe(self, event):
        if isinstance(event, events.FaultFired):
            self.report("grumble", "error", "It was killed.")

    def doubts(self):
        return () if self.findings else ["Nothing to grumble about."]


def test_a_plugin_is_never_run_unasked_and_its_absence_makes_no_pass(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    all_checks = [*BUILT_IN, Grumbler]

    def run():
        return MadeUpRun(plugins=[str(plugin)]).load(20)

    failed = run().kill().save(tmp_path / "failed", checks=all_checks)
    assert status(failed) == status(failed, "--gate", "recovery=1h") == 1
    assert status(failed, "--waive", "grumble=Fine.") == 0
    assert status(run().save(tmp_path / "doubted", checks=all_checks)) == 3
    passed = run().save(tmp_path / "passed")
    assert status(passed) == 0
    (passed / "verdict.json").unlink()
    assert status(passed) == 3
    assert not (tmp_path / "ran").exists()
    assert status(passed, "--plugin", plugin) == 0
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["nowhere"], "no run folder"),
        (["."], "Did you mean run?"),
        (["broken"], "not a readable journal"),
        (["run", "--gate", "first_tokn=1s"], "Did you mean 'first_token'?"),
        (["run", "--gate", "first_token=2"], "Add a unit"),
        (["run", "--waive", "hang"], "SIGNATURE=REASON"),
        (["run", "--strict", "--out", "run"], "Choose another --out"),
        (["run", "--out", "run/verdict.json"], "Can't write"),
    ],
)
def test_bad_usage_names_its_cause(args, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MadeUpRun().load(4).save(tmp_path / "run")
    Path("broken").mkdir()
    Path("broken/journal.sqlite").write_text("Not a database, and long enough to tell. " * 9)
    error = invoke("report", *args).exception
    assert isinstance(error, UsageError)
    assert words in str(error)


@pytest.mark.slow
def test_a_soak_writes_its_reports_and_can_be_awaited(tmp_path):
    key = "sk-a-secret-key"
    options = ["--duration", "6s", "--workloads", "chat", "--header", f"X-Token: {key}"]
    mock = mock_command("--defect", "cancelled-error:3", "--api-key", key)
    with soaking(tmp_path, *options, "--", *mock) as run:
        run.wait_for("Load on")
        # In place of a file that cannot be written.
        (run.folder / "junit.xml").mkdir()
        waiting = [*CLI, "report", "run", "--wait", "--out", "awaited"]
        done = subprocess.run(waiting, cwd=tmp_path, env=clean_env(), timeout=100, check=False)
        wait_until(lambda: run.process.poll() is not None)
    assert run.status == done.returncode == 1
    assert "Could not write junit.xml" in run.output
    assert verdict_in(tmp_path / "awaited")["totals"] == run.totals
    for name in "report.html", "summary.md":
        text = (run.folder / name).read_text()
        assert "requests:connection-cut:chat" in text
        assert "--duration 6s --workloads chat" in text
        assert f"--seed {run.verdict['seed']}" in text
        assert key not in text
