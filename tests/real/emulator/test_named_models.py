"""Models from the hub, with their own weights and shrunk."""

import json

import pytest

from tests.harness import CLI, started
from tests.real.emulator.serving import START_TIMEOUT, emulator, prompt_of

pytestmark = [pytest.mark.vllm, pytest.mark.full]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def test_real_weights(tmp_path):
    with emulator(tmp_path, MODEL) as server:
        reply = server.json("/v1/chat/completions", messages=QUESTION, temperature=0, max_tokens=12)
        assert "Paris" in reply["choices"][0]["message"]["content"]
        server.assert_as_transformers(server.greedy("Once upon a time", tokens=12))


def test_a_production_line_runs_shrunk(tmp_path):
    """The draft that it names is for the real weights, and is never fetched."""
    draft = {"model": "/models/EAGLE-for-it", "num_speculative_tokens": 2}
    line = [MODEL, "--gpu-memory-utilization", 0.9, "--speculative-config", json.dumps(draft)]
    with emulator(tmp_path, *line, "--quantization", "fp8", "--shrink-model") as server:
        assert server.model == MODEL
        prompt = server.json("/tokenize", messages=QUESTION)["tokens"]
        assert "SmolLM" in server.json("/detokenize", tokens=prompt)["prompt"]
        server.assert_as_transformers(*server.together([prompt, prompt_of(70)], tokens=8))
        assert server.metric("vllm:spec_decode_num_draft_tokens_total") > 0


def test_a_mixture_of_experts_runs_shrunk(tmp_path):
    model = "ibm-granite/granite-3.1-1b-a400m-instruct"
    with emulator(tmp_path, model, "--shrink-model") as server:
        server.assert_as_transformers(*server.together([prompt_of(5), prompt_of(70)], tokens=8))


def test_weights_that_cannot_fit_are_refused_before_they_are_read(tmp_path):
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 10**9}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with started([*CLI, "emulator", tmp_path], tmp_path) as run:
        assert run.finish(START_TIMEOUT).status == 1
        assert "GB of memory. Add --shrink-model." in run.output
