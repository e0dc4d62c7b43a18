"""How the probe is switched on, and who may give it orders."""

import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from chaos.monitors.probe import ProbeMonitor
from chaos.monitors.recorder import Recorder
from chaos.probe.terms import LONGEST_LINE
from chaos.target.probe import SITE, Probe, ProbeError, private_directory, probe_environment
from chaos.util.errors import UsageError
from tests.harness import CLI, clean_env, mock_command, soak
from tests.probe.harness import fault, toy_server

pytestmark = pytest.mark.anyio


def test_it_is_inert_unless_switched_on():
    with toy_server(CHAOS_PROBE_DIR="") as toy:
        assert list(toy.probe.directory.iterdir()) == []
        assert toy.log.read_text() == ""
        assert "probe-env" in fault("block-loop").why_unavailable(toy.reach())


def test_in_a_directory_that_others_can_enter_it_stays_off_and_the_server_serves():
    with toy_server(mode=0o750) as toy:
        assert list(toy.probe.directory.iterdir()) == []
        assert "must be 0700" in toy.log.read_text()
        assert "Traceback" not in toy.log.read_text()


async def test_a_bad_order_is_refused_and_harms_nothing(toy):
    (path,) = toy.probe.sockets("api")
    with socket.socket(socket.AF_UNIX) as raw, raw.makefile("rb") as replies:
        raw.settimeout(10)
        raw.connect(str(path))
        raw.sendall(b"not json\n")
        assert b"error" in replies.readline()
        raw.sendall(b"x" * LONGEST_LINE)
        assert replies.readline() == b""
    async with toy.probe.line(path) as line:
        with pytest.raises(ProbeError, match="knows no order 'dance'"):
            await line.ask("dance")
        assert (await line.ask("status"))["tasks"] > 0


async def test_the_monitor_counts_this_runs_cancellations_by_who_caused_them(toy):
    toy.get("/cancel_itself")
    recorder = Recorder()
    monitor = ProbeMonitor(toy.probe, recorder)
    await monitor.look()
    assert recorder.history.cancelled_errors.total() == 0
    toy.get("/cancel_itself")
    async with toy.struck_by(fault("cancel-request-task")):
        await monitor.look()
    assert recorder.history.cancelled_errors == {"injected": 1, "unplanned": 1}
    (finding,) = recorder.evaluator.findings()
    assert (finding.signature, finding.count) == ("cancelled_error:escaped", 1)
    assert "cancel_itself" in finding.evidence[0]


async def test_the_socket_of_a_dead_process_is_removed():
    with tempfile.TemporaryDirectory() as name, socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{name}/api-1-ab.sock")
        recorder = Recorder()
        await ProbeMonitor(Probe(Path(name), is_expected=True), recorder).look()
        assert list(Path(name).iterdir()) == []
    assert "No API server answers" in recorder.history.sources.status["probe"].reason


def test_a_directory_must_be_private_and_short():
    with tempfile.TemporaryDirectory() as name:
        assert private_directory(f"{name}/new").stat().st_mode & 0o777 == 0o700
        with pytest.raises(UsageError, match="too long"):
            private_directory(f"{name}/{'x' * 100}")
        Path(name).chmod(0o755)
        with pytest.raises(UsageError, match="open to other users"):
            private_directory(name)


def test_the_users_own_path_and_plugins_are_kept():
    env = probe_environment(Path("/d"), {"PYTHONPATH": "/mine", "VLLM_PLUGINS": "mine"})
    assert (env["PYTHONPATH"], env["VLLM_PLUGINS"]) == (f"{SITE}:/mine", "mine,chaos_probe")
    assert "VLLM_PLUGINS" not in probe_environment(Path("/d"), {})


def test_probe_env_prints_lines_for_a_shell():
    with tempfile.TemporaryDirectory(suffix=" a") as name:
        script = 'eval "$("$@")"; printenv CHAOS_PROBE_DIR'
        argv = ["sh", "-c", script, "sh", *CLI, "probe-env", name]
        assert subprocess.check_output(argv, text=True, env=clean_env()) == f"{name}\n"


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "why"), [([], "no API server"), (["--no-probe"], "--no-probe")])
def test_a_probe_fault_is_refused_where_there_is_no_probe(tmp_path, flags, why):
    run = soak(tmp_path, *flags, "--faults", "block-loop", "--", *mock_command())
    assert run.status == 2
    assert why in " ".join(run.output.split())
