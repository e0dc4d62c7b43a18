import sys

import pytest

from bench.bugs.__main__ import score
from bench.speed import clients
from bench.speed.__main__ import trial
from bench.speed.rig import measure
from tests.report.runs import MadeUpRun


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's CPU clocks")
def test_the_benchmark_counts_the_conductor_and_the_load():
    with trial(clients.ours, 4, 0.02) as parts:
        window = measure(*parts, streams=4, warm_up=0, seconds=1)
    assert window.chunks > 0
    assert window.wakeups > 0
    assert sum(seconds > 0 for seconds in window.cpu_seconds) >= 2


def test_the_bug_benchmark_tells_found_from_named_and_counts_a_miss(tmp_path, capsys):
    signature = "invalid-input:top_k:server-error"
    MadeUpRun().load(30).trouble(signature, f"top_k={2**70}").save(tmp_path / "0.35.0-release-1")
    MadeUpRun().load(50).trouble(signature, "top_k=0").save(tmp_path / "0.35.0-release-2")
    MadeUpRun().load(60).save(tmp_path / "0.35.0-release-3")
    assert not score(tmp_path, [1, 2, 3])
    assert "| 500 for a huge `top_k` | 2/3 | 1 | 30, 50, missed |" in capsys.readouterr().out
