"""An emulator that a test starts, and the comparison of its answers with transformers'."""

import functools
import os
import random
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing import get_context

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from chaos.target.address import free_port
from tests.harness import CLI, Run, clean_env, started, wait_until
from tests.real.emulator import reference
from tests.real.shared.conftest import START_TIMEOUT, is_healthy

# In nats, for float32 and for the 16-bit types.
EXACT, ROUNDED = 0.002, 0.1


@functools.cache
def _transformers():
    return ProcessPoolExecutor(1, get_context("spawn"))


def ask_reference(function, *args):
    return _transformers().submit(function, *args).result(START_TIMEOUT)


def prompt_of(length, seed=0):
    return random.Random(f"{length} {seed}").choices(range(20, 4000), k=length)


@dataclass
class Answer:
    model: str
    prompt: list
    tokens: list
    logprobs: list
    reply: dict
    images: list = field(default_factory=list)


@dataclass
class Emulator:
    url: str
    run: Run

    def post(self, path, **body):
        return httpx.post(self.url + path, json=body, timeout=START_TIMEOUT, trust_env=False)

    def json(self, path, **body):
        response = self.post(path, **body)
        assert response.status_code == 200, response.text + self.run.output[-6000:]
        return response.json()

    @functools.cached_property
    def folders(self):
        """The model's and each adapter's, by name."""
        listed = httpx.get(f"{self.url}/v1/models", trust_env=False).json()["data"]
        return {model["id"]: model["root"] for model in listed}

    @property
    def model(self):
        return next(iter(self.folders))

    def metric(self, name, **labels):
        text = httpx.get(f"{self.url}/metrics", timeout=60, trust_env=False).text
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def greedy(self, prompt, tokens=24, model=None, **extra):
        model = model or self.model
        settings = {"temperature": 0, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}
        reply = self.json(
            "/v1/completions", model=model, prompt=prompt, max_tokens=tokens, **settings, **extra
        )
        choice = reply["choices"][0]
        assert len(choice["token_ids"]) == tokens
        logprobs = choice["logprobs"]["token_logprobs"]
        return Answer(model, choice["prompt_token_ids"], choice["token_ids"], logprobs, reply)

    def together(self, prompts, tokens=24, models=None):
        models = models or [None] * len(prompts)
        with ThreadPoolExecutor(len(prompts)) as pool:
            return list(pool.map(self.greedy, prompts, [tokens] * len(prompts), models))

    def assert_as_transformers(self, *answers, tolerance=EXACT):
        """Each token is transformers' greedy choice, or tied with it, and has the same logprob."""
        for answer in answers:
            adapter = None if answer.model == self.model else self.folders[answer.model]
            asked = self.folders[self.model], adapter, answer.prompt, answer.tokens, answer.images
            chosen, best = zip(*ask_reference(reference.score, *asked), strict=True)
            assert chosen == pytest.approx(best, abs=tolerance)
            assert answer.logprobs == pytest.approx(chosen, abs=tolerance)


@contextmanager
def emulator(folder, *options, **variables):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*CLI, "emulator", *options, "--port", port]
    if python := os.environ.get("VLLM_CHAOS_TEST_PYTHON"):
        command += ["--vllm-python", python]
    with started(command, folder, clean_env(**variables)) as run:
        wait_until(lambda: run.process.poll() is not None or is_healthy(url), START_TIMEOUT)
        assert run.process.poll() is None, run.output
        yield Emulator(url, run)
