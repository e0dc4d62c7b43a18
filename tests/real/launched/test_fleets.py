"""The example fleets, with real vLLM behind real routers. Each needs its router on PATH."""

import shutil

import pytest

from tests.harness import ROOT, soak

pytestmark = [pytest.mark.vllm, pytest.mark.full]


def example(name, router):
    if not shutil.which(router):
        pytest.skip(f"{router} is not on PATH")
    return ROOT / "examples" / "fleets" / f"{name}.toml"


@pytest.mark.parametrize("router", ["nginx", "vllm-router"])
def test_a_sound_fleet_passes_a_rolling_restart_and_a_kill(router, tmp_path):
    load = "--duration", "30s", "--users", "6", "--seed", "1"
    run = soak(tmp_path, example(router, router), *load, "--standin", timeout=1200)

    assert run.status == 0, run.output
    assert "replicas restarted: 2, requests lost: 0" in run.output


def test_a_decode_server_waits_for_a_frozen_prefill_server(tmp_path):
    scenario = example("prefill-decode", "vllm-router")
    load = "--duration", "60s", "--users", "2", "--seed", "1"
    serve = "vllm", "serve", "tiny", "--max-model-len", "400"
    run = soak(tmp_path, scenario, *load, "--emulator", "--", *serve, timeout=1200)

    errors = [one for one in run.verdict["findings"] if one["severity"] == "error"]
    assert [(one["known"], one["replica"]) for one in errors] == [("frozen-prefill", "decode-1")]
