import psutil
import pytest

from tests.harness import soaking

pytestmark = pytest.mark.vllm
FAULTS = [
    "drop-tool-session",
    "kill-tool-server",
    "stall-tool-server",
    "slow-tool-server",
    "fail-tool-calls",
]


def soak_tools(tmp_path, streamed, faults, *args):
    tables = "".join(f'[[faults]]\nname = "{name}"\n{more}\n' for name, more in faults.items())
    workloads = f"[workloads]\nchat = 1\nmcp = {{ weight = 2, streamed = {streamed} }}\n"
    (tmp_path / "mcp.toml").write_text(f"users = 6\nseed = 1\n{workloads}{tables}")
    with soaking(tmp_path, "mcp.toml", "--standin", *args) as run:
        run.wait_for("Load on", timeout=600)
        family = psutil.Process(run.process.pid).children(recursive=True)
        run.finish(timeout=900)
    assert not psutil.wait_procs(family, timeout=10)[1]
    assert "tool-sessions" not in [skip["name"] for skip in run.verdict["skipped"]]
    return run


def test_plain_tool_calls_survive_every_fault_of_the_tool_server(tmp_path):
    faults = dict.fromkeys(FAULTS, 'lasts = "1s"') | {"disconnect-rst": "share = 0.1"}
    run = soak_tools(tmp_path, 0, faults, "--duration", "45s")

    assert run.status == 0, run.output
    assert all(run.verdict["workloads"].values())
    assert all(run.verdict["faults"][name] for name in FAULTS)
    assert run.totals["excused"] > 0


@pytest.mark.full
def test_streams_are_cut_and_no_session_is_blamed_across_a_restart(tmp_path):
    run = soak_tools(tmp_path, 0.5, {"kill-engine": ""}, "--duration", "20s")

    # A defect of vLLM 0.35.0 under its experimental parser context.
    assert "requests:connection-cut:responses" in run.signatures("error")
    assert any("AssertionError" in signature for signature in run.signatures())
    assert not any(signature.startswith("tool-sessions") for signature in run.signatures())
    assert run.totals["engine_deaths"] == run.totals["injected_deaths"] == 1
