import psutil
import pytest

from tests.harness import soaking

pytestmark = pytest.mark.vllm


def test_smoke_survives_an_engine_kill_on_real_vllm(tmp_path):
    with soaking(tmp_path, "smoke", "--standin", "--duration", "20s", "--seed", "1") as run:
        run.wait_for("The server is back", timeout=800)
        family = psutil.Process(run.process.pid).children(recursive=True)
        run.finish(timeout=200)

    assert run.status == 0, run.output
    totals = run.totals
    assert totals["engine_deaths"] == totals["injected_deaths"] == 1
    assert totals["cancelled_errors"] == 0
    assert totals["failed"] == sum(f["count"] for f in run.verdict["findings"] if f["waived"])
    assert min(totals["ok"], totals["abandoned"], totals["excused"]) > 0
    assert all(run.verdict["workloads"].values())
    # A defect of vLLM 0.36.0, which must show without failing the run.
    assert "aftermath:exit-status-0@kill-engine" in run.signatures("warning")
    assert not psutil.wait_procs(family, timeout=10)[1]
