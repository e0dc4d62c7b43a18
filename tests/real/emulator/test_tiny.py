"""One start of the default model, with a small cache and n-gram speculation."""

import json

import httpx
import pytest

from tests.harness import wait_until
from tests.real.emulator.serving import emulator, prompt_of

pytestmark = pytest.mark.vllm
STEP_TOKENS, BLOCK, BLOCKS = 64, 16, 24
NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_max": 2,
    "prompt_lookup_min": 1,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = [
        *("--max-num-batched-tokens", STEP_TOKENS, "--max-num-seqs", 8, "--max-model-len", 320),
        *("--block-size", BLOCK, "--num-gpu-blocks-override", BLOCKS),
        *("--speculative-config", json.dumps(NGRAM)),
    ]
    with emulator(tmp_path_factory.mktemp("emulator"), *options) as started:
        yield started


def test_chat_has_a_template_and_a_seed_fixes_the_answer(server):
    def chat(seed):
        messages = [{"role": "user", "content": "Hello there"}]
        sampling = {"seed": seed, "top_p": 0.9, "top_k": 50, "repetition_penalty": 1.1}
        reply = server.json("/v1/chat/completions", messages=messages, max_tokens=12, **sampling)
        assert reply["model"] == "tiny"
        return reply["choices"][0]["message"]["content"]

    assert chat(1) == chat(1) != chat(2)


def test_chunked_prefill(server):
    server.assert_as_transformers(*server.together([prompt_of(3 * STEP_TOKENS + 5), prompt_of(1)]))


def test_the_comparison_notices_one_wrong_token_in_the_prompt(server):
    answer = server.greedy(prompt_of(100))
    answer.prompt[10] += 1
    with pytest.raises(AssertionError):
        server.assert_as_transformers(answer)


def test_prefix_caching(server):
    shared = prompt_of(5 * BLOCK)
    first = server.greedy(shared + prompt_of(3))
    before = server.metric("vllm:prefix_cache_hits_total")
    second = server.greedy(shared + prompt_of(7))
    server.assert_as_transformers(first, second)
    wait_until(lambda: server.metric("vllm:prefix_cache_hits_total") - before >= 4 * BLOCK)


def test_preemption(server):
    answers = server.together([prompt_of(40, seed) for seed in range(5)], tokens=80)
    server.assert_as_transformers(*answers)
    assert server.metric("vllm:num_preemptions_total") > 0


def test_ngram_speculation(server):
    # An answer that repeats in the prompt gives drafts, some of them right.
    start = prompt_of(8)
    once = start + server.greedy(start).tokens
    server.assert_as_transformers(server.greedy(once * 3 + start, tokens=40))
    accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total")
    assert 0 < accepted < server.metric("vllm:spec_decode_num_draft_tokens_total")


def test_the_real_sampler_state_dies_of_1025_allowed_tokens(server):
    """A defect of vLLM 0.36.0. It ends the server, so it stays last."""
    if httpx.get(f"{server.url}/version", trust_env=False).json()["version"] < "0.33":
        pytest.skip("this release speculates in its older runner, which has no such limit")
    allowed = list(range(1000, 2024))
    assert set(server.greedy(prompt_of(4), allowed_token_ids=allowed).tokens) <= set(allowed)
    fatal = server.post("/v1/completions", prompt="Hi", allowed_token_ids=[*allowed, 2024])
    assert fatal.status_code == 500
    server.run.process.wait(120)
    assert "Too many allowed token IDs" in server.run.output
