"""The stand-in's model behind the executor interface of vLLM's old engine.

It reads each context from the sequence itself, so block tables and swapping go unchecked.
"""

import inspect
import os
import time
from array import array
from dataclasses import replace

import numpy as np
import torch
from transformers import AutoTokenizer
from vllm import sequence
from vllm.executor.executor_base import ExecutorAsyncBase
from vllm.utils import make_async
from vllm_chaos_standin.adapter.inputs import model_for
from vllm_chaos_standin.model import ModelAnswer
from vllm_chaos_standin.pacing import Pacing
from vllm_chaos_standin.request import SamplingRequest

CACHE_TOKENS = 32_768
GroupOutput = getattr(sequence, "CompletionSequenceGroupOutput", sequence.SequenceGroupOutput)


class StandinExecutor(ExecutorAsyncBase):
    uses_ray = False

    def _init_executor(self):
        tokenizer = AutoTokenizer.from_pretrained(self.model_config.tokenizer)
        self._model = model_for(self.model_config, tokenizer, reasons=False)
        self._pacing = Pacing.from_env(os.environ)
        self._answers = {}

    def determine_num_available_blocks(self):
        blocks = CACHE_TOKENS // self.cache_config.block_size
        return blocks, 4 * blocks

    def _do_nothing(self, *_):
        return set()

    initialize_cache = check_health = add_lora = remove_lora = pin_lora = list_loras = _do_nothing
    add_prompt_adapter = remove_prompt_adapter = _do_nothing
    pin_prompt_adapter = list_prompt_adapters = _do_nothing

    async def execute_model_async(self, execute_model_req):
        # In a thread, as the GPU executor does.
        return await make_async(self.execute_model)(execute_model_req)

    def execute_model(self, execute_model_req):
        groups = execute_model_req.seq_group_metadata_list
        tokens = sum(group.token_chunk_size for group in groups)
        done_at = self._pacing.enqueue(tokens, time.monotonic())
        known, self._answers = self._answers, {}
        outputs = [GroupOutput(self._samples(g, known), self._prompt_logprobs(g)) for g in groups]
        time.sleep(max(0.0, done_at - time.monotonic()))
        return [sequence.SamplerOutput(outputs=outputs)]

    def _samples(self, group, known):
        params, samples = group.sampling_params, []
        # A prompt is one sequence, which the engine forks for each of its samples.
        forks = params.best_of if group.is_prompt else 1
        for place, (number, data) in enumerate(list(group.seq_data.items()) * forks):
            request, mask = self._processed(
                self._request(params, data, number, place), params, data
            )
            answer = known.get((number, request.seed)) if not request.logit_bias else None
            answer = self._answers[number, request.seed] = answer or ModelAnswer(
                self._model, request
            )
            token, odds = answer.next_token(array("i", data.get_token_ids()), mask)
            samples.append(
                sequence.SequenceOutput(number, token, _row(token, odds, params.logprobs))
            )
        return samples if group.do_sample else []

    def _request(self, params, data, number, place):
        return SamplingRequest(
            prompt_length=data.get_prompt_len(),
            seed=(number if params.seed is None else params.seed) + place,
            temperature=params.temperature,
            top_k=params.top_k,
            top_p=params.top_p,
            min_p=params.min_p,
            min_tokens=params.min_tokens,
            stop_tokens=frozenset(params.all_stop_token_ids),
        )

    def _processed(self, request, params, data):
        """Grammars, biases and allowed tokens all come as functions on the logits."""
        if not params.logits_processors:
            return request, None
        logits = torch.zeros(self._model.vocabulary.size)
        for process in params.logits_processors:
            wants_prompt = len(inspect.signature(process).parameters) == 3
            logits = process(*[data.prompt_token_ids] * wants_prompt, data.output_token_ids, logits)
        scores = logits.numpy()
        allowed = scores > -np.inf
        bias = {
            int(token): float(scores[token]) for token in np.flatnonzero(allowed & (scores != 0))
        }
        mask = None if allowed.all() else np.packbits(allowed, bitorder="little").tobytes()
        return replace(request, logit_bias=bias), mask

    def _prompt_logprobs(self, group):
        top = group.sampling_params.prompt_logprobs
        if top is None or not group.is_prompt:
            return None
        (data,) = group.seq_data.values()
        prompt = array("i", data.prompt_token_ids)
        scored = zip(prompt[1:], self._model.prompt_odds(prompt), strict=False)
        rows = [_row(token, odds, top) for token, odds in scored]
        # Until 0.5, the sampler itself puts in the first token's empty row.
        return [None] * (GroupOutput is sequence.SequenceGroupOutput) + rows


def _row(token, odds, top):
    rivals, _ = odds.top(top or 0)
    return {one: sequence.Logprob(odds.logprob(one), odds.rank(one)) for one in (token, *rivals)}
