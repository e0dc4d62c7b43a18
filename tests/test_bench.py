import json
import sys
from unittest.mock import Mock

import pytest

from bench import memory
from bench.speed import clients
from bench.speed.__main__ import require_no_failure, trial
from bench.speed.rig import BenchError, measure


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's CPU clocks")
def test_the_benchmark_counts_the_controller_and_the_load():
    with trial(clients.ours, 4, 0.02) as parts:
        window = measure(*parts, streams=4, warm_up=0, seconds=1)
    assert window.chunks > 0
    assert window.wakeups > 0
    assert sum(seconds > 0 for seconds in window.cpu_seconds) >= 2


@pytest.mark.parametrize(("ok", "failed"), [(9, 1), (0, 0)])
def test_the_benchmark_gives_no_figure_unless_requests_succeed(tmp_path, ok, failed):
    verdict = {"verdict": "inconclusive", "totals": {"ok": ok, "failed": failed}}
    (tmp_path / "run").mkdir()
    (tmp_path / "run/verdict.json").write_text(json.dumps(verdict))
    (log := tmp_path / "client.log").touch()
    with pytest.raises(BenchError, match="did not succeed"):
        require_no_failure(Mock(), log)


def test_the_memory_benchmark_refuses_a_soak_that_ended_early(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "soak", lambda *_: [(at, 1, 1, 1) for at in range(0, 1200, 5)])
    (tmp_path / "output.txt").write_text("Verdict: FAIL")
    with pytest.raises(SystemExit, match="ended early"):
        memory.main("down", 60, tmp_path)
