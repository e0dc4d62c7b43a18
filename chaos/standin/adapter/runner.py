"""One step: follow the scheduler's orders on the cache, then sample from what it holds."""

from __future__ import annotations

import os
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from vllm.v1.outputs import ModelRunnerOutput

from ..cache import PagedCache
from ..model import Model, ModelAnswer
from .inputs import Params, model_for, request_for
from .logprobs import LogprobsBuilder, LogprobsRow

# A death to practise on: the step raises for a request that sets all of these sampling parameters.
_FATAL = os.environ.get("CHAOS_STANDIN_FATAL", "").replace(",", " ").split()
_OUTPUT_FIELDS = {field.name for field in fields(ModelRunnerOutput)}


@dataclass
class Running:
    params: Any
    answer: ModelAnswer
    prompt_length: int
    # Only ever written to the cache: the model sees what is read back.
    tokens: list[int]
    table: list[int]
    computed: int


class StandinRunner:
    logprobs_class = LogprobsBuilder

    def __init__(self, vllm_config: Any) -> None:
        self.cache = PagedCache(vllm_config.cache_config.block_size)
        self.running: dict[str, Running] = {}
        self._model = self.model_for(vllm_config)
        self._logprobs = self.logprobs_class(vllm_config.model_config.logprobs_mode)
        # None for a request whose prompt is not all in yet.
        self._contexts: dict[str, array[int] | None] = {}

    @property
    def awaits_sampling(self) -> bool:
        return bool(self._contexts)

    def model_for(self, vllm_config: Any) -> Model:
        from vllm.tokenizers import cached_tokenizer_from_config  # Older releases lack the module.

        tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        reasons = bool(vllm_config.structured_outputs_config.reasoning_parser)
        return model_for(vllm_config.model_config, tokenizer, reasons=reasons)

    def blank_output(self, request_ids: list[str]) -> Any:
        if "req_id_to_index" not in _OUTPUT_FIELDS:
            return ModelRunnerOutput(req_ids=request_ids)
        return ModelRunnerOutput(request_ids, {name: at for at, name in enumerate(request_ids)})

    def update(self, step: Any) -> None:
        for request_id in (*step.finished_req_ids, *(step.preempted_req_ids or ())):
            self.running.pop(request_id, None)
        for new in step.scheduled_new_reqs:  # A preempted request comes back as a new one.
            self.admit(new, new.prefill_token_ids)
        self.advance(step.scheduled_cached_reqs)
        for block in getattr(step, "new_block_ids_to_zero", None) or ():
            self.cache.clear(block)
        for source, destination in getattr(step, "kv_cache_block_copies", None) or ():
            self.cache.copy(source, destination)

    def admit(self, new: Any, tokens: Sequence[int]) -> None:
        params = Params(new.sampling_params)
        prompt_length = new.prompt_len if hasattr(new, "prompt_len") else len(new.prompt_token_ids)
        self.running[new.req_id] = Running(
            params=params,
            answer=ModelAnswer(self._model, request_for(new.req_id, params, prompt_length)),
            prompt_length=prompt_length,
            tokens=list(tokens),
            table=list(new.block_ids[0]),
            computed=new.num_computed_tokens,
        )

    def advance(self, cached: Any) -> None:
        for at, request_id in enumerate(cached.req_ids):
            request = self.running[request_id]
            request.computed = cached.num_computed_tokens[at]
            if cached.new_block_ids[at]:
                request.table += cached.new_block_ids[at][0]

    def forward(self, scheduled: dict[str, int]) -> None:
        # All writes come first: a request may share blocks that another fills in this very step.
        for request_id, count in scheduled.items():
            request = self.running[request_id]
            if _FATAL and all(getattr(request.params, name) for name in _FATAL):
                raise IndexError(f"planted: the step cannot do {' with '.join(_FATAL)}")
            start = request.computed
            self.cache.write(request.table, start, request.tokens[start : start + count])
            request.computed += count
        self._contexts = dict.fromkeys(scheduled)
        for request_id in scheduled:
            request = self.running[request_id]
            if request.computed >= len(request.tokens):
                self._contexts[request_id] = self.cache.read(request.table, request.computed)

    def sample(self, grammar: Any) -> Any:
        masks = {}
        if grammar is not None:
            bitmasks = (row.tobytes() for row in grammar.grammar_bitmask)
            masks = dict(zip(grammar.structured_output_request_ids, bitmasks))
        contexts, self._contexts = self._contexts, {}
        output = self.blank_output(list(contexts))
        rows: list[LogprobsRow | None] = [None] * len(contexts)
        for at, (request_id, context) in enumerate(contexts.items()):
            if context is None:
                output.sampled_token_ids.append([])
                continue
            request = self.running[request_id]
            if len(context) == request.prompt_length:
                self._score_prompt(request_id, context, output)
            token, odds = request.answer.next_token(context, masks.get(request_id))
            request.tokens.append(token)
            output.sampled_token_ids.append([token])
            params = request.params
            if params.num_logprobs is not None:
                rows[at] = LogprobsRow(
                    token, odds, params.num_logprobs, params.logprob_token_ids or ()
                )
        output.logprobs = self._logprobs.sampled(rows)
        return output

    def _score_prompt(self, request_id: str, prompt: array[int], output: Any) -> None:
        params = self.running[request_id].params
        if params.prompt_logprobs is None and params.prompt_logprob_token_ids is None:
            return
        odds = list(self._model.prompt_odds(prompt))
        if params.prompt_logprobs is not None:
            output.prompt_logprobs_dict[request_id] = self._logprobs.prompt(params, prompt, odds)
        if params.prompt_logprob_token_ids is not None:
            scores = self._logprobs.prompt_scores(params, odds)
            output.prompt_token_id_logprobs_dict[request_id] = scores
