"""What a soak says when a kernel is stopped."""

import re

import pytest

from tests.harness import ROOT, clean_env, soaking

pytestmark = [pytest.mark.vllm, pytest.mark.full]


def soak_with(planted, batch, folder):
    options = ["--emulator", "--workloads", "chat", "--faults", "none", "--duration", "20s", "--"]
    options += [
        "vllm",
        "serve",
        "tiny",
        "--worker-extension-cls",
        "tests.emulator.kernels.inside.planting.Extension",
    ]
    env = clean_env(PLANTED=planted, PLANTED_BATCH=str(batch), PYTHONPATH=str(ROOT))
    with soaking(folder, *options, env=env) as run:
        run.process.wait(900)
    return run


def test_an_illegal_access_names_kernel_line_tensor_and_requests(tmp_path):
    run = soak_with("overrun", 3, tmp_path)
    assert run.signatures("error") == {"engine_death:illegal-access:_post_update_kernel"}
    finding = run.verdict["findings"][0]
    assert re.search(r"gpu/input_batch\.py:\d+: store .* `all_token_ids_ptr`", finding["summary"])
    assert re.search(r"Requests in the step: (\S+ \(row \d+\), ){2}", "".join(finding["evidence"]))


@pytest.mark.parametrize("batch", [1, 3], ids=["at the first request", "under load"])
def test_a_limit_of_the_emulator_does_not_blame_vllm(tmp_path, batch):
    run = soak_with("limit", batch, tmp_path)
    assert run.verdict["verdict"] == "inconclusive", run.output
    assert any("needs_a_gpu" in reason for reason in run.verdict["reasons"])
