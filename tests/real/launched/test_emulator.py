"""--emulator, from the soak to the reproducer."""

import pytest

from tests.harness import soak

pytestmark = [pytest.mark.vllm, pytest.mark.full]


def test_a_soak_of_the_tiny_model_passes_across_a_restart(tmp_path):
    load = ["--workloads", "chat,completions", "--users", "4", "--duration", "20s", "--seed", "1"]
    run = soak(tmp_path, "--emulator", *load, "--faults", "kill-engine", timeout=900)

    assert run.status == 0, run.output
    assert run.totals["engine_deaths"] == run.totals["injected_deaths"] == 1
    assert run.totals["ok"] > 0
    assert "emulator" in (run.folder / "summary.md").read_text()
