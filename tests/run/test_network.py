"""A path that breaks between the tester and a healthy server."""

import threading
from functools import partial

import pytest

from chaos.target.address import free_port
from tests.harness import mock_command, soaking
from tests.proxy import copy, proxy
from tests.run.servers import IMPATIENT, QUICK, deaths


@pytest.mark.slow
def test_a_broken_tunnel_is_no_death_and_causes_no_restart(tmp_path):
    port, broken = free_port(), threading.Event()
    arguments = (*QUICK, *IMPATIENT, "--first-token-timeout", "1m", "--duration", "1h")
    with (
        proxy(port, up=partial(copy, is_broken=broken.is_set)) as url,
        soaking(tmp_path, *arguments, "--url", url, "--", *mock_command("--port", port)) as run,
    ):
        run.wait_for("Load on")
        broken.set()
        run.wait_for("The server is down")
        broken.clear()
        run.wait_for("The server is back")
        run.process.terminate()
        run.finish()
    assert (run.signatures(), deaths(run), run.totals["failed"]) == ({"unreachable"}, (0, 0), 0)
    assert (run.folder / "server.log").read_text().count("Mock vLLM listening") == 1
