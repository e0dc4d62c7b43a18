import pytest

from tests.harness import soak

pytestmark = pytest.mark.vllm
SHARED = '[workloads.threads]\nloops = "shared"\n'


def soak_embedded(tmp_path, scenario, *args):
    (tmp_path / "scenario.toml").write_text(scenario)
    return soak(tmp_path, "scenario.toml", "--standin", "--seed", "1", *args, timeout=900)


def test_one_shared_loop_passes(tmp_path):
    run = soak_embedded(tmp_path, SHARED, "--duration", "8s")

    assert run.status == 0, run.output
    assert run.signatures() == set()
    assert min(run.totals["ok"], run.totals["abandoned"]) > 0


def test_a_loop_for_each_thread_kills_the_engine(tmp_path):
    run = soak_embedded(tmp_path, "[workloads]\nthreads = 1\n", "--duration", "8s")

    # A defect of vLLM 0.36.0: the engine does not outlive the first `asyncio.run`.
    assert run.status == 1, run.output
    assert any("EventLoopEndedError" in signature for signature in run.signatures("error"))
    assert run.totals["engine_deaths"] > 0


@pytest.mark.full
def test_an_embedded_engine_is_built_anew_after_a_kill(tmp_path):
    run = soak_embedded(tmp_path, SHARED, "--duration", "10s", "--faults", "kill-engine")

    assert run.status == 0, run.output
    assert run.totals["engine_deaths"] == run.totals["injected_deaths"] == 1
    assert "The server is back" in run.output
