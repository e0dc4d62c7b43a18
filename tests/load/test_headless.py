import csv
import os
import signal
import socket
import subprocess

import pytest

from tests.harness import clean_env, wait_until
from tests.load.locust_command import (
    COMMAND,
    await_end_of,
    await_traffic,
    family_of,
    locust,
    url_of,
)
from tests.mock.harness import as_process, in_thread

SCENARIO = """
[workloads]
completions = 1
[[faults]]
name = "disconnect-rst"
share = 0.4
phases = ["first-token"]
"""


def headless(cwd, url, *args):
    return locust(cwd, "--headless", "--only-summary", "-u", 4, "-H", url, *args)


def test_a_timed_run_passes_and_fills_locusts_table(tmp_path):
    (tmp_path / "mine.toml").write_text(SCENARIO)
    options = ["-t", 2, "--scenario", "mine.toml", "--seed", 7, "--csv", "table"]
    with in_thread(token_interval="1ms") as mock, headless(tmp_path, url_of(mock), *options) as run:
        run.finish()
    assert (run.status, run.verdict["verdict"]) == (0, "pass"), run.output
    assert run.verdict["seed"] == 7
    assert min(run.totals["ok"], run.totals["abandoned"]) > 0
    assert "CancelledErrors: not observed" in run.output
    assert "--server-log" in run.output
    with (tmp_path / "table_stats.csv").open() as file:
        rows = {(row["Type"], row["Name"]): row["Failure Count"] for row in csv.DictReader(file)}
    kinds = [(kind, "completions") for kind in ("TTFT", "POST", "DROPPED")]
    assert rows == dict.fromkeys([*kinds, ("", "Aggregated")], "0")


def test_a_defect_fails_a_run_that_outlives_a_hangup_and_ends_by_ctrl_c(tmp_path):
    with (
        in_thread(token_interval="1ms", defect=["no-done:2"]) as mock,
        headless(tmp_path, url_of(mock)) as run,
    ):
        await_traffic(mock)
        family = family_of(run)
        os.killpg(run.process.pid, signal.SIGHUP)
        await_traffic(mock, 1000)
        os.killpg(run.process.pid, signal.SIGINT)
        run.finish()
    assert (run.status, run.verdict["verdict"]) == (1, "fail"), run.output
    assert any(name.startswith("done-marker:missing") for name in run.signatures("error"))
    await_end_of(family)


def test_a_wrong_url_gives_one_message(tmp_path):
    with in_thread() as mock, headless(tmp_path, f"{url_of(mock)}/elsewhere", "-t", 60) as run:
        run.finish()
    [error] = [line for line in run.output.splitlines() if "ERROR" in line]
    assert "Check the URL" in error
    assert run.status == 2
    assert not run.folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "options", "status", "verdict"),
    [
        (signal.SIGTERM, [], 0, "pass"),
        (signal.SIGINT, [], 0, "pass"),
        (signal.SIGTERM, ["-t", "1h"], 3, "inconclusive"),
        (signal.SIGINT, ["-t", "1h"], 3, "inconclusive"),
    ],
)
def test_a_signal_gives_a_verdict_and_leaves_nothing(tmp_path, number, options, status, verdict):
    with in_thread(token_interval="1ms") as mock, headless(tmp_path, url_of(mock), *options) as run:
        await_traffic(mock, 3000)
        family = family_of(run)
        run.process.send_signal(number)
        run.finish()
    assert (run.status, run.verdict["verdict"]) == (status, verdict), run.output
    await_end_of(family)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_while_waiting_for_the_server_is_inconclusive(tmp_path, number):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with headless(tmp_path, url, "--startup-timeout", "1h") as run, silent.accept()[0]:
            family = family_of(run)
            run.process.send_signal(number)
            run.finish()
    assert (run.status, run.verdict["verdict"]) == (3, "inconclusive"), run.output
    await_end_of(family)


@pytest.mark.slow
def test_a_killed_locust_leaves_a_verdict_and_no_process(tmp_path):
    with in_thread(token_interval="1ms") as mock, headless(tmp_path, url_of(mock)) as run:
        await_traffic(mock)
        family = family_of(run)
        run.process.kill()
        await_end_of(family)
    assert run.finish().verdict["verdict"] == "inconclusive"


@pytest.mark.slow
def test_a_closed_terminal_does_not_stop_a_run(tmp_path):
    terminal, line = os.openpty()
    with in_thread(token_interval="1ms") as mock:
        argv = [*COMMAND, "--headless", "-u", "4", "-H", url_of(mock)]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), line)
        with subprocess.Popen(argv, cwd=tmp_path, env=clean_env(), **streams) as process:
            try:
                os.close(line)
                await_traffic(mock)
                os.close(terminal)
                process.send_signal(signal.SIGHUP)
                await_traffic(mock, 3000)
                process.terminate()
                assert process.wait(60) == 0
            finally:
                process.kill()
    assert (tmp_path / "run/verdict.json").exists()


@pytest.mark.slow
def test_the_log_and_the_pid_are_watched(tmp_path):
    log = tmp_path / "server.log"
    log.touch()
    with as_process("--defect", "cancelled-error-logged:5") as server:
        options = ["--server-log", log, "--pid", server.process.pid, "--faults", "none"]
        with headless(tmp_path, server.url, *options) as run:
            await_traffic(server.client, 1000)
            server.process.kill()
            log.write_text(server.ending()[1])
            copy = run.folder / "server.log"
            wait_until(lambda: copy.exists() and "CancelledError" in copy.read_text())
            run.wait_for("died")
            run.process.terminate()
            run.finish()
    assert (run.status, run.totals["engine_deaths"]) == (1, 1), run.output
    assert run.totals["cancelled_errors"] > 0
