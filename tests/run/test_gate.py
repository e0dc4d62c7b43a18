import json
import signal

import pytest

from chaos.config.baseline import load_baseline
from chaos.events import SourceStatus
from chaos.store.journal import read_journal
from chaos.util.errors import UsageError
from tests.harness import mock_command, soak, soaking, wait_until
from tests.run.servers import IMPATIENT, QUICK, attachable, launch

CHAT = ("--workloads", "chat", "--faults", "none")
NOTE_EXIT = (
    "--on-exit",
    "sh -c 'echo $VLLM_CHAOS_VERDICT $VLLM_CHAOS_EXIT_STATUS $VLLM_CHAOS_RUN > x; mv x noted'",
)


@pytest.mark.slow
def test_fail_fast_then_the_same_defect_against_that_baseline(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir(), new.mkdir()
    first = launch(old, *CHAT, *NOTE_EXIT, "--fail-fast", "--duration", "1h", defects=["no-done:3"])
    assert first.status == 1, first.output
    assert (old / "noted").read_text().split() == ["fail", "1", str(first.folder)]

    second = launch(new, *CHAT, "--baseline", first.folder, defects=["no-done:4"])
    assert (second.status, second.signatures("warning")) == (0, first.signatures()), second.output
    assert "per million requests, at 95% confidence" in second.output


def test_the_exit_command_runs_on_bad_usage(tmp_path):
    assert soak(tmp_path, *NOTE_EXIT, "--url", "nonsense").status == 2
    assert (tmp_path / "noted").read_text().split() == ["error", "2"]


@pytest.mark.slow
def test_the_exit_command_runs_when_the_tester_is_killed(tmp_path):
    with soaking(tmp_path, *CHAT, *NOTE_EXIT, "--", *mock_command()) as run:
        run.wait_for("Load on")
        run.process.send_signal(signal.SIGKILL)
        run.process.wait()
    wait_until((tmp_path / "noted").exists)
    assert (tmp_path / "noted").read_text().split() == ["killed"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "Can't read"), ("[]", "not a run's verdict"), (json.dumps({"format": 2}), "Upgrade")],
)
def test_a_bad_baseline(tmp_path, content, complaint):
    if content:
        (tmp_path / "verdict.json").write_text(content)
    with pytest.raises(UsageError, match=complaint):
        load_baseline(str(tmp_path))


@pytest.mark.slow
def test_a_log_command_that_keeps_ending_and_repeating_counts_each_error_once(tmp_path):
    with attachable(tmp_path, "--defect", "cancelled-error-logged:20") as mock:
        earlier = tmp_path / "earlier"
        earlier.mkdir()
        soak(earlier, *QUICK, *CHAT, "--url", mock.url)
        past = mock.log.read_text().count("Exception in ASGI application")
        stages = 'stages = [{ kind = "hold", duration = "5s" }, { kind = "idle", duration = "6s" }]'
        (tmp_path / "s.toml").write_text(stages)
        follow = f"timeout 2 tail -f -n +1 {mock.log}"
        run = soak(tmp_path, "s.toml", *CHAT, "--url", mock.url, "--server-log-command", follow)
        total = mock.log.read_text().count("Exception in ASGI application")

    assert 0 < past < total
    assert run.totals["cancelled_errors"] == total - past, run.output
    events = read_journal(run.folder / "journal.sqlite")
    assert (
        sum(isinstance(e, SourceStatus) and e.source == "log" and not e.seeing for e in events) >= 2
    )


@pytest.mark.slow
def test_a_hang_saves_stacks(tmp_path):
    run = launch(
        tmp_path, *CHAT, *IMPATIENT, "--fail-fast", "--duration", "1h", defects=["hang:400"]
    )

    assert "hang" in run.signatures("error"), run.output
    assert "stacks-1.txt" in run.output
    stacks = (run.folder / "stacks-1.txt").read_text()
    assert "== VLLM::EngineCore" in stacks
    # Where tracing is forbidden, the file holds py-spy's complaint instead.
    assert "asyncio" in stacks or "could not read" in run.output
