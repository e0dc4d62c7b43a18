"""The abort check behind a balancer."""

import pytest

from chaos.events import ServerSample
from chaos.monitors.balancer import are_of_several_servers
from tests.harness import soak
from tests.proxy import port_of, proxy
from tests.run.servers import QUICK, attachable


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (ServerSample(2, 0, generated_tokens=90, started=5.1), False),
        (ServerSample(2), False),
        (ServerSample(2, 0, generated_tokens=49, started=5), True),
        (ServerSample(2, 0, generated_tokens=90, started=7), True),
    ],
)
def test_one_server_keeps_its_start_and_its_counters_rise(later, expected):
    earlier = ServerSample(1, 0, generated_tokens=50, started=5)
    assert are_of_several_servers([earlier, later]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("metrics", ["balanced", "of one replica"])
def test_the_abort_check_says_that_it_cannot_be_made(metrics, tmp_path):
    (tmp_path / "other").mkdir()
    with (
        attachable(tmp_path) as one,
        attachable(tmp_path / "other") as other,
        proxy(port_of(one.url), port_of(other.url)) as url,
    ):
        direct = [] if metrics == "balanced" else ["--direct-url", one.url]
        run = soak(tmp_path, *QUICK, "--workloads", "chat", "--url", url, *direct)
    skipped = {skip["name"]: skip["reason"] for skip in run.verdict["skipped"]}
    assert "behind a balancer" in skipped["abort"], run.output
    assert not any(signature.startswith("abort:") for signature in run.signatures())
