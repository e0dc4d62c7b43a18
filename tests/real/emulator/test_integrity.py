"""Silent corruption, planted in the real model runner, and found by URL with nothing declared."""

import json
import os
from pathlib import Path

import pytest

from chaos.core.calibration import RECALL_CASES
from tests.harness import soak
from tests.real.emulator.serving import emulator

pytestmark = [pytest.mark.vllm, pytest.mark.full]
SITE = Path(__file__).parent / "site"
DRAFT = {"method": "draft_model", "num_speculative_tokens": 2}
CACHED = "shared-prefix", "recall-warm-prefix", "recall-after-abort", "recall-at-once"
ANY = "fresh-prompt", "shared-prefix", *(f"recall-{case}" for case in RECALL_CASES)
DIFFER = {f"integrity:{kind}:completions" for kind in ANY}
NOT_TOP = {"sampling:greedy-not-top:completions"}
FAULTS = {
    "foreign-block": DIFFER,
    "zeroed-block": DIFFER,
    "stale-prefix": {f"integrity:{kind}:completions" for kind in CACHED},
    "foreign-mask": NOT_TOP,
    "wrong-acceptance": NOT_TOP,
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    switch = folder / "fault"
    switch.write_text("none")
    path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(SITE))))
    options = "--dtype", "bfloat16", "--speculative-config", json.dumps(DRAFT)
    with emulator(folder, *options, PYTHONPATH=path, PLANTED_FAULT=str(switch)) as server:
        yield server.url, switch


def soak_of(url, folder, workloads, seed, *options):
    """A seed of its own keeps a run from the prefixes that an earlier fault has spoilt."""
    options = "--workloads", workloads, "--users", "8", "--seed", str(seed), *options
    return soak(
        folder, "--url", url, "--faults", "none", "--allow-disruption", *options, timeout=900
    )


def test_a_healthy_server_passes(planted, tmp_path):
    url, switch = planted
    switch.write_text("none")
    run = soak_of(url, tmp_path, "integrity", 100, "--duration", "60s")

    assert run.status == 0, run.output
    assert run.verdict["workloads"]["integrity"] > 0
    assert run.verdict["calibration"]["detected"] + run.verdict["recall"]["detecting"] > 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_fifth_of_the_requests_is_found(planted, tmp_path, fault):
    url, switch = planted
    switch.write_text(f"{fault} 0.2")
    seed = list(FAULTS).index(fault)
    run = soak_of(url, tmp_path, "integrity", seed, "--duration", "5m", "--fail-fast")

    assert run.status == 1, run.output
    assert set() < run.signatures("error") <= FAULTS[fault], run.output
