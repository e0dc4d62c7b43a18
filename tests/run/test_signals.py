"""Whatever happens to the tester itself."""

import signal
import subprocess
import time

import psutil
import pytest

from tests.harness import CLI, clean_env, mock_command, soaking, wait_until
from tests.run.servers import IMPATIENT, QUICK, deaths, family_of, in_shell, survivors

slow = pytest.mark.slow
ENDLESS = (*QUICK, "--duration", "1h")
NEVER_UP = "touch waiting; exec sleep 100"


@pytest.mark.parametrize(
    ("number", "script", "phase"),
    [
        (signal.SIGINT, 'mock "$@"', "load"),
        pytest.param(signal.SIGTERM, NEVER_UP, "start", marks=slow),
        pytest.param(
            signal.SIGTERM,
            f'[ -e ran ] && {{ {NEVER_UP}; }}; touch ran; mock "$@"',
            "recovery",
            marks=slow,
        ),
    ],
    ids=["load", "start", "recovery"],
)
def test_a_signal_writes_the_verdict_and_leaves_no_process(tmp_path, number, script, phase):
    (tmp_path / "kill.toml").write_text('[[faults]]\nname = "kill-engine"\nat = "1s"')
    scenario = ["kill.toml"] if phase == "recovery" else []
    with soaking(tmp_path, *scenario, *ENDLESS, "--", *in_shell(script)) as run:
        if phase == "load":
            run.wait_for("Load on")
        else:
            wait_until((tmp_path / "waiting").exists)
        family = family_of(run)
        run.process.send_signal(number)
        run.process.send_signal(number)
        run.finish()
    assert (run.status, run.signatures(), survivors(family)) == (3, set(), []), run.output
    assert f"stopped by {number.name}" in run.verdict["reasons"][0]
    assert deaths(run) == (phase == "recovery", 0)


def test_a_killed_controller_leaves_no_server_and_no_load(tmp_path):
    with soaking(tmp_path, *ENDLESS, "--", *mock_command()) as run:
        run.wait_for("Load on")
        family = family_of(run)
        run.process.kill()
        run.process.wait()
    assert len(family) == 4  # The guardian, Locust, the server and its engine.
    wait_until(lambda: not survivors(family), what="the end of every process")


@slow
def test_a_hangup_and_a_closed_output_do_not_stop_a_soak(tmp_path):
    argv = [*CLI, "soak", "--out", "run", "--metrics-port", "0", *QUICK, "--", *mock_command()]
    with subprocess.Popen(
        argv, cwd=tmp_path, env=clean_env(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            assert b"Scenario" in process.stdout.readline()
            process.stdout.close()
            process.send_signal(signal.SIGHUP)
            assert process.wait(120) == 0
        finally:
            process.terminate()
    assert (tmp_path / "run" / "verdict.json").exists()


@slow
@pytest.mark.parametrize("with_load", [False, True])
def test_a_paused_tester_blames_nothing_on_the_server(tmp_path, with_load):
    # Its tracebacks soon fill the pipe that a paused controller does not read, which halts it.
    noisy = mock_command("--defect", "cancelled-error-logged")
    arguments = (*QUICK, *IMPATIENT, "--users", "32", "--duration", "9s", "--", *noisy)
    with soaking(tmp_path, *arguments) as run:
        run.wait_for("Load on")
        ours = [psutil.Process(run.process.pid)]
        ours += [p for p in family_of(run) if with_load and "chaos.load" in p.cmdline()]
        try:
            for process in ours:
                process.suspend()
            time.sleep(7)  # The pause itself, which outlasts every deadline.
        finally:
            for process in ours:
                process.resume()
        run.finish()
    assert run.signatures() == {"cancelled_error"}, run.output
    assert (run.totals["failed"], deaths(run)) == (0, (0, 0))
