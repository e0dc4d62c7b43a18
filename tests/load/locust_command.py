"""The plain `locust` command, as a user starts it."""

from contextlib import suppress

import psutil

from tests.harness import LOCUST, ROOT, started, wait_until
from tests.mock.harness import is_gone

COMMAND = [*LOCUST, "-f", ROOT / "locustfiles/stream.py", "--out", "run", "--metrics-port", "0"]


def locust(cwd, *args, env=None):
    return started([*COMMAND, *args], cwd, env)


def url_of(mock):
    return f"http://127.0.0.1:{mock.port}"


def await_traffic(mock, tokens=300):
    """Far more tokens than the tester's own probes ask for."""
    wanted = mock.metric("generation_tokens_total") + tokens
    wait_until(lambda: mock.metric("generation_tokens_total") > wanted, what="traffic")


def family_of(run):
    return psutil.Process(run.process.pid).children(recursive=True)


def await_end_of(family):
    assert family
    wait_until(lambda: all(map(is_gone, family)), 20, "the end of every process")


def listeners_of(run):
    with suppress(psutil.NoSuchProcess):
        connections = psutil.Process(run.process.pid).net_connections()
        return [each.laddr for each in connections if each.status == psutil.CONN_LISTEN]
    return []
