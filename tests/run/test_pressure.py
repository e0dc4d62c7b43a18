"""A whole run that fills the mock's cache."""

import pytest

from tests.harness import mock_command, soaking


@pytest.mark.slow
def test_a_few_users_fill_a_cache_that_their_own_requests_would_not(tmp_path):
    # Four users' longest requests take half of it.
    mock = mock_command("--port", "{port}", "--kv-cache-tokens", 60_000)
    options = ["--workloads", "pressure,chat=5", "--users", "4", "--faults", "none"]
    # A quiet point waits for the fill, however slow the machine is.
    (tmp_path / "fill.toml").write_text(
        'stages = [{ kind = "hold", duration = "8s" }, { kind = "idle", duration = "1s" }]'
    )
    with soaking(tmp_path, "fill.toml", *options, "--", *mock) as run:
        run.finish(timeout=300)

    assert "Filling the KV cache of 60,000 tokens" in run.output
    assert (run.status, run.signatures()) == (0, set()), run.output
    assert run.verdict["kv_cache"]["preemptions"] > 0
