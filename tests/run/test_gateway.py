"""Whole runs through a gateway."""

import itertools
import threading
import time

import pytest

from chaos.target.address import free_port
from tests.harness import mock_command, soaking
from tests.run.gateway import gateway
from tests.run.servers import IMPATIENT, QUICK, attachable

pytestmark = pytest.mark.slow
CHAT = (*QUICK, "--workloads", "chat", "--faults", "none")


def test_a_gateway_that_drops_one_request_in_eight_fails_the_run(tmp_path):
    port, numbers = free_port(), itertools.count(1)

    def intercept(path):
        return 502 if path.endswith("/chat/completions") and next(numbers) % 8 == 7 else None

    with (
        gateway(port, intercept) as url,
        soaking(tmp_path, *CHAT, "--url", url, "--", *mock_command("--port", port)) as run,
    ):
        run.finish()
    assert (run.status, run.signatures("error")) == (1, {"requests:gateway-502"}), run.output
    assert "HTTP 502" in run.output


def test_a_restart_that_a_gateway_hides_is_no_pass(tmp_path):
    port = free_port()
    with (
        gateway(port, lambda path: None if path.startswith("/v1/") else 404) as url,
        attachable(tmp_path, "--port", str(port)) as first,
        soaking(tmp_path, *CHAT, "--url", url) as run,
    ):
        run.wait_for("Load on")
        first.process.kill()
        time.sleep(10)
        with attachable(tmp_path, "--port", str(port)):
            run.finish()
    assert run.status == 3, run.output
    assert "a restart could not be ruled out" in " ".join(run.verdict["reasons"])
    assert "No unplanned death" not in run.output


def test_a_slow_step_soon_after_the_start_is_no_hang(tmp_path):
    port, numbers, compiled = free_port(), itertools.count(1), threading.Event()
    compiled.set()

    def intercept(path):
        if path.endswith("/chat/completions") and next(numbers) == 20:
            compiled.clear()
            threading.Timer(12, compiled.set).start()
        if path.endswith("completions"):
            compiled.wait(30)

    command = mock_command("--port", port)
    with (
        gateway(port, intercept) as url,
        soaking(
            tmp_path, *CHAT, *IMPATIENT, "--duration", "8s", "--url", url, "--", *command
        ) as run,
    ):
        run.finish()
    assert (run.status, run.signatures()) == (0, {"slow-start"}), run.output
