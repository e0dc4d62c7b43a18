"""vLLM 0.10 samples within `execute_model`, and its worker keeps a preempted request's tokens."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from vllm.transformers_utils.tokenizer import cached_tokenizer_from_config
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, LogprobsLists, ModelRunnerOutput

from ..model import Model
from . import inputs, logprobs, runner, worker


class OldLogprobsBuilder(logprobs.LogprobsBuilder):
    def __init__(self, mode: Any) -> None:
        super().__init__(mode.value)

    def sampled(self, rows: Sequence[logprobs.LogprobsRow | None]) -> Any:
        if not any(rows):
            return None
        return LogprobsLists(*(column.tolist() for column in self.arrays(rows)))


class OldRunner(runner.StandinRunner):
    logprobs_class = OldLogprobsBuilder

    def model_for(self, vllm_config: Any) -> Model:
        tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        reasons = bool(vllm_config.decoding_config.reasoning_backend)
        return inputs.model_for(vllm_config.model_config, tokenizer, reasons=reasons)

    def update(self, step: Any) -> None:
        for request_id in step.finished_req_ids:
            self.running.pop(request_id, None)
        for new in step.scheduled_new_reqs:
            self.admit(new, new.prompt_token_ids)
        cached = step.scheduled_cached_reqs
        for request_id, is_resumed in zip(cached.req_ids, cached.resumed_from_preemption):
            if is_resumed:
                self.running[request_id].table = []
        self.advance(cached)

    def blank_output(self, request_ids: list[str]) -> Any:
        places = {name: at for at, name in enumerate(request_ids)}
        return ModelRunnerOutput(request_ids, places, [], None, {}, [])


class StandinWorker(worker.StandinWorker):
    runner_class = OldRunner

    def cache_spec(self) -> Any:
        return FullAttentionSpec(**self.cache_shape(), use_mla=False)

    def initialize_cache(self, num_gpu_blocks: int, num_cpu_blocks: int) -> None:
        self.cache_config.num_gpu_blocks = num_gpu_blocks

    def execute_model(self, scheduler_output: Any) -> Any:
        if super().execute_model(scheduler_output) is not None:
            return EMPTY_MODEL_RUNNER_OUTPUT
        grammar = None
        if (bitmask := scheduler_output.grammar_bitmask) is not None:
            places = scheduler_output.structured_output_request_ids
            ordered = sorted(places, key=places.__getitem__)
            grammar = SimpleNamespace(
                structured_output_request_ids=ordered, grammar_bitmask=bitmask
            )
        return self.sample_tokens(grammar).get_output()
