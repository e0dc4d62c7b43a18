"""vLLM's own kernels in a real server: they raise no alarm, and write what the interpreter does."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import ROOT
from tests.real.emulator.serving import emulator, prompt_of

pytestmark = [pytest.mark.vllm, pytest.mark.full]

SAMPLING = [
    {"temperature": 0, "logprobs": 3, "prompt_logprobs": 2},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.9},
    {"top_p": 0.5},
    {"presence_penalty": 1, "frequency_penalty": 0.5, "repetition_penalty": 1.3},
    {"allowed_token_ids": list(range(100, 1124))},
    {"bad_words": ["the", "a b"], "min_tokens": 4, "stop_token_ids": [30]},
    {"structured_outputs": {"regex": "[a-z]{40}"}},
    {},
]
EAGLE = json.dumps({"method": "eagle", "num_speculative_tokens": 2})
RUNNER = {"_filter_kernel", "_apply_write_kernel", "_post_update_kernel", "_gumbel_sample_kernel"}


def setup_of(name, options, kernels):
    return pytest.param(options, RUNNER | kernels, id=name)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        setup_of(
            "attention",
            ["--attention-backend", "TRITON_ATTN"],
            {"kernel_unified_attention", "_penalties_kernel", "_bias_kernel", "_bad_words_kernel"},
        ),
        setup_of("eagle", ["--speculative-config", EAGLE], {"_rejection_kernel"}),
        setup_of("mamba", ["tiny-mamba"], {"_chunk_scan_fwd_kernel"}),
        setup_of("lora", ["--enable-lora", "--lora-modules", "a=random"], {"_lora_expand_kernel"}),
    ],
)
def test_against_the_interpreter(tmp_path, options, expected):
    comparisons = tmp_path / "comparisons.jsonl"
    options = [*options, "--max-model-len", 256, "--max-num-seqs", 8]
    options += ["--worker-extension-cls", "tests.emulator.kernels.inside.comparing.Extension"]
    with emulator(tmp_path, *options, COMPARISONS=str(comparisons), PYTHONPATH=str(ROOT)) as server:
        model = list(server.folders)[-1]

        def ask(number):
            asked = {"model": model, "prompt": prompt_of(5 + 3 * number), "max_tokens": 8}
            server.json("/v1/completions", **asked, seed=number, **SAMPLING[number % len(SAMPLING)])

        with ThreadPoolExecutor(12) as pool:
            list(pool.map(ask, range(12)))
    results = [json.loads(line) for line in comparisons.read_text().splitlines()]
    assert [result for result in results if result[1]] == []
    assert {name for name, _ in results} >= expected
