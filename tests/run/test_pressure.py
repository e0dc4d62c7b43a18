"""A whole run that fills the mock's cache."""

import pytest

from tests.harness import mock_command, soak

# A quiet point waits for the fill, however slow the machine is.
SCENARIO = """
users = 8
stages = [{ kind = "hold", duration = "8s" }, { kind = "idle", duration = "1s" }]
workloads.pressure.longest_prompt = 512
"""


@pytest.mark.slow
def test_a_few_users_fill_a_cache_that_their_own_requests_would_not(tmp_path):
    (tmp_path / "fill.toml").write_text(SCENARIO)
    mock = mock_command("--port", "{port}", "--kv-cache-tokens", 60_000)
    run = soak(tmp_path, "fill.toml", "--", *mock, timeout=300)

    assert "Filling the KV cache of 60,000 tokens" in run.output
    assert (run.status, run.signatures()) == (0, set()), run.output
    assert run.verdict["kv_cache"]["preemptions"] > 0
