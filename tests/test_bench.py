import sys

import pytest

from bench.speed import clients
from bench.speed.__main__ import trial
from bench.speed.rig import measure


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's CPU clocks")
def test_the_benchmark_counts_the_conductor_and_the_load():
    with trial(clients.ours, 4, 0.02) as parts:
        window = measure(*parts, streams=4, warm_up=0, seconds=1)
    assert window.chunks > 0
    assert window.wakeups > 0
    assert sum(seconds > 0 for seconds in window.cpu_seconds) >= 2
