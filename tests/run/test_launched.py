"""Whole runs that launch the mock."""

import json

import msgspec
import pytest

from chaos.evaluate.evaluator import Evaluator
from chaos.events import OUTCOMES
from chaos.store.journal import read_journal
from tests.harness import mock_command, soak
from tests.run.servers import IMPATIENT, QUICK, deaths, in_shell, launch

slow = pytest.mark.slow


def test_smoke_passes_with_one_injected_death_and_keeps_the_key_secret(tmp_path):
    key = "sk-not-a-real-key"
    command = in_shell('echo "arguments: $*"; mock "$@"')
    run = soak(tmp_path, "smoke", *QUICK, "--", *command, "--api-key", key)
    assert (run.status, run.verdict["findings"], deaths(run)) == (0, [], (1, 0)), run.output
    assert sum(run.totals[outcome] for outcome in OUTCOMES) == run.totals["requests"]
    assert (run.totals["failed"], run.totals["cancelled_errors"]) == (0, 0)
    assert "--api-key [redacted]" in (run.folder / "server.log").read_text()
    for path in [run.output_file, *run.files]:
        assert key.encode() not in path.read_bytes(), path
    evaluator = Evaluator()
    for event in read_journal(run.folder / "journal.sqlite"):
        evaluator.observe(event)
    assert json.loads(msgspec.json.encode(evaluator.verdict())) == run.verdict


def test_a_death_on_the_first_request_fails_with_its_cause(tmp_path):
    run = launch(tmp_path, "--duration", "1h", defects=["die-on-first-request"])
    assert (run.status, deaths(run)) == (1, (0, 1))
    assert "died on its first request: TypeError" in run.output


@pytest.mark.parametrize(
    ("defects", "signatures"),
    [
        (["engine-death:5"], {"engine_death:cuda-illegal-access"}),
        pytest.param(
            ["silent-death:5", "orphan-engine"],
            {"engine_death:unknown-cause", "aftermath:orphans"},
            marks=slow,
        ),
    ],
)
def test_an_unplanned_death_is_one_finding(tmp_path, defects, signatures):
    run = launch(tmp_path, defects=defects)
    assert (run.status, run.signatures()) == (1, signatures), run.output
    assert deaths(run) == (0, run.output.count("The server is down"))


@slow
def test_a_hang_is_not_hidden_by_the_kill_that_was_due(tmp_path):
    (tmp_path / "kill.toml").write_text(
        'timeouts.slow_start = "3s"\nfaults = [{ name = "kill-engine", at = "50%" }]'
    )
    options = ["--duration", "1s", "--workloads", "chat"]
    run = launch(tmp_path, "kill.toml", *IMPATIENT, *options, defects=["hang:1"])
    assert (run.status, run.signatures()) == (1, {"hang"}), run.output


@slow
def test_a_stuck_stream_fails_though_comments_flow(tmp_path):
    run = launch(tmp_path, *IMPATIENT, "--workloads", "chat", defects=["keepalive-stall:5"])
    assert (run.status, run.signatures()) == (1, {"stall:mid-stream:chat"}), run.output


@slow
def test_cancellations_are_counted_and_a_broken_scope_fails(tmp_path):
    run = launch(tmp_path, "--workloads", "chat", defects=["cancelled-error:3", "cancel-scope:4"])
    assert run.signatures("error") == {"cancel_scope:cancel-scope", "requests:connection-cut:chat"}
    assert run.signatures("warning") == {"cancelled_error"}
    log = (run.folder / "server.log").read_text()
    assert run.totals["cancelled_errors"] == log.count("Exception in ASGI application")


@slow
@pytest.mark.parametrize(
    ("defect", "name", "status"),
    [
        ("hang-clients-on-death", "clients-left-hanging", 1),
        ("lying-health", "health-lies", 1),
        ("exit-zero", "exit-status-0", 0),
    ],
)
def test_what_follows_a_kill_is_judged(tmp_path, defect, name, status):
    run = launch(tmp_path, "smoke", *IMPATIENT, defects=[defect])
    assert run.signatures() == {f"aftermath:{name}@kill-engine"}, run.output
    assert (run.status, deaths(run)) == (status, (1, 0))


@slow
def test_overload_is_not_a_hang(tmp_path):
    crowd = ("--users", "60", "--first-token-timeout", "3s", "--duration", "4s")
    run = launch(tmp_path, *crowd, options=["--max-num-seqs", "1", "--token-interval", "5ms"])
    assert (run.status, run.signatures()) == (3, {"stall:overload"}), run.output


@slow
def test_a_full_queue_is_shed_load(tmp_path):
    load = ["--users", "16", "--workloads", "chat"]
    run = launch(tmp_path, *load, options=["--max-num-seqs", "1", "--max-queue", "1"])
    assert (run.status, run.signatures(), run.totals["failed"]) == (3, {"overload:shed"}, 0), (
        run.output
    )
    assert f"shed: {run.totals['rejected']}" in run.output


@slow
def test_three_failed_recoveries_end_the_run(tmp_path):
    dies_and_stays = "--defect die-on-first-request --defect hang-clients-on-death"
    command = in_shell(
        f'[ -e twice ] && mock "$@" --defect die-on-start; [ -e once ] && touch twice && '
        f'mock "$@" {dies_and_stays}; touch once; mock "$@"'
    )
    (tmp_path / "kill.toml").write_text('[[faults]]\nname = "kill-engine"\nat = "1s"')
    run = soak(tmp_path, "kill.toml", *QUICK, "--duration", "1h", "--", *command)
    assert run.signatures("error") == {
        "engine_death:after-restart",
        "recovery:gave-up@kill-engine",
    }, run.output
    assert (run.status, deaths(run)) == (1, (1, 1))
    assert "on its first request after a restart. TypeError" in run.output
    assert "3 attempts: The server exited with status 1 while starting. OutOfMem" in run.output


def test_a_death_while_starting_gives_its_cause(tmp_path):
    run = soak(tmp_path, "--", *mock_command("--defect", "die-on-start"))
    assert run.status == 2
    assert "while starting. OutOfMemoryError: CUDA out of memory" in run.output
    assert [path.name for path in run.folder.glob("[!.]*")] == ["server.log"]
