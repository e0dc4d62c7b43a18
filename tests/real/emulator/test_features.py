"""Features that each need a start of their own."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from chaos.workloads import WORKLOADS
from tests.mock.harness import Client
from tests.real.emulator import reference
from tests.real.emulator.serving import ROUNDED, Answer, ask_reference, emulator, prompt_of
from tests.workloads.driver import fit_of, tour

pytestmark = [pytest.mark.vllm, pytest.mark.full]
SMALL_STEPS = ["--max-num-batched-tokens", 64, "--max-num-seqs", 8]
PROMPTS = [prompt_of(length) for length in (1, 17, 150)]


def speculating(method):
    return ["--speculative-config", json.dumps({"method": method, "num_speculative_tokens": 3})]


@pytest.mark.parametrize("method", ["draft_model", "eagle", "eagle3"])
def test_speculation_with_a_made_draft(tmp_path, method):
    with emulator(tmp_path, *SMALL_STEPS, *speculating(method)) as server:
        server.assert_as_transformers(*server.together(PROMPTS, tokens=40))
        accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total")
        assert 0 < accepted < server.metric("vllm:spec_decode_num_draft_tokens_total")


def passes(server, name):
    """The server has what the workload needs and uses, and answers it soundly."""
    kind, client = WORKLOADS[name], Client(httpx.URL(server.url).port)
    model, fit = fit_of(client, kind.features_to_try({}), random_weights=True)
    assert {*kind.needs, *kind.uses} - {"adapter-swapping"} <= fit.features, fit.lacks
    seen = tour(client, fit.profile(model), name, 12)
    assert seen.troubles == {}
    assert seen.counts["exercised"] >= 8


def test_two_adapters_and_the_base_model_in_one_batch(tmp_path):
    adapters = ["--enable-lora", "--max-loras", 2, "--lora-modules", "a=random", "b=random"]
    with emulator(tmp_path, *adapters) as server:
        answers = server.together([prompt_of(20)] * 3, tokens=12, models=["tiny", "a", "b"])
        server.assert_as_transformers(*answers, tolerance=ROUNDED)
        assert len({tuple(answer.tokens) for answer in answers}) == 3
        passes(server, "lora")


def test_pooling(tmp_path):
    with emulator(tmp_path, *SMALL_STEPS, "--runner", "pooling") as server:
        found = server.json("/v1/embeddings", input=PROMPTS)["data"]
        for prompt, item in zip(PROMPTS, found, strict=True):
            expected = ask_reference(reference.embed, server.folders["tiny"], prompt)
            assert item["embedding"] == pytest.approx(expected, abs=1e-4)
        passes(server, "embeddings")


def test_images(tmp_path):
    def describe(seeds):
        images = [ask_reference(reference.picture, seed) for seed in seeds]
        urls = [f"data:image/png;base64,{base64.b64encode(png).decode()}" for png in images]
        parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "What is it?"}]}]
        greedy = {"temperature": 0, "logprobs": True, "return_token_ids": True, "max_tokens": 12}
        reply = server.json("/v1/chat/completions", messages=messages, **greedy)
        choice = reply["choices"][0]
        logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
        prompt = reply["prompt_token_ids"]
        return Answer(server.model, prompt, choice["token_ids"], logprobs, reply, images)

    with emulator(tmp_path, "tiny-vision") as server, ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(describe, [[1], [2], [2, 1]]))
        server.assert_as_transformers(*answers)
        assert answers[0].logprobs != pytest.approx(answers[1].logprobs, abs=0.01)
        passes(server, "images")


@pytest.mark.parametrize("model", ["tiny-sliding", "tiny-mamba"])
def test_hybrids(tmp_path, model):
    with emulator(tmp_path, model, *SMALL_STEPS) as server:
        server.assert_as_transformers(*server.together(PROMPTS))
        server.assert_as_transformers(server.greedy(PROMPTS[-1] + prompt_of(3)))


@pytest.mark.parametrize("model", ["tiny-sliding", "tiny-mamba"])
def test_an_adapter_on_a_hybrid(tmp_path, model):
    with emulator(tmp_path, model, "--enable-lora", "--lora-modules", "a=random") as server:
        answers = server.together([prompt_of(20)] * 2, tokens=12, models=[model, "a"])
        assert answers[0].tokens != answers[1].tokens
