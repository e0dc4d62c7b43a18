"""The worker that vLLM's executors drive."""

from __future__ import annotations

import os
import time
from typing import Any

import torch
from vllm.v1 import kv_cache_interface
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, AsyncModelRunnerOutput
from vllm.v1.worker import worker_base

from ..pacing import Pacing
from .runner import StandinRunner

CACHE_TOKENS = 32_768
LAYER = "model.layers.0.attn"


class PendingOutput(AsyncModelRunnerOutput):  # type: ignore[misc]
    """Like a GPU's, this result takes time, in which the scheduler may prepare the next step."""

    def __init__(self, output: Any, ready_at: float) -> None:
        self._output = output
        self._ready_at = ready_at

    def get_output(self) -> Any:
        time.sleep(max(0.0, self._ready_at - time.monotonic()))
        return self._output

    def get_kv_connector_output(self) -> None:
        return None


class StandinWorker(worker_base.WorkerBase):  # type: ignore[misc]
    runner_class: type[StandinRunner] = StandinRunner

    def init_device(self) -> None:
        self.device = torch.device("cpu")
        self.pacing = Pacing.from_env(os.environ)

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        self.runner = self.runner_class(self.vllm_config)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def cache_shape(self) -> dict[str, Any]:
        block_size = self.cache_config.block_size
        return {"block_size": block_size, "num_kv_heads": 1, "head_size": 1, "dtype": torch.half}

    def cache_spec(self) -> Any:
        # Newer releases name the kind of attention by the layer's manager, and not by its spec.
        if hasattr(FullAttentionManager, "layer_config"):
            return kv_cache_interface.AttentionSpec(**self.cache_shape())
        return kv_cache_interface.FullAttentionSpec(**self.cache_shape())

    def get_kv_cache_spec(self) -> dict[str, Any]:
        return {LAYER: self.cache_spec()}

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        return {LAYER: FullAttentionManager.layer_config(self.cache_spec())}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBNHC"]

    def determine_available_memory(self) -> int:
        tokens = CACHE_TOKENS
        if self.model_config.original_max_model_len != -1:  # Make room for a context asked for.
            tokens = max(tokens, self.model_config.max_model_len)
        blocks = tokens // self.cache_config.block_size + 2
        asked = self.cache_config.kv_cache_memory_bytes
        return int(asked or blocks * self.cache_spec().page_size_bytes)

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        self.cache_config.num_gpu_blocks = kv_cache_config.num_blocks

    def compile_or_warm_up_model(self) -> Any:
        times = getattr(worker_base, "CompilationTimes", None)
        return times(0.0, 0.0) if times else 0.0

    def execute_model(self, scheduler_output: Any) -> Any:
        self.runner.update(scheduler_output)
        tokens = scheduler_output.total_num_scheduled_tokens
        if not tokens:
            return EMPTY_MODEL_RUNNER_OUTPUT
        self.pacing.enqueue(tokens, time.monotonic())
        self.runner.forward(scheduler_output.num_scheduled_tokens)
        return None

    def sample_tokens(self, grammar_output: Any) -> Any:
        if not self.runner.awaits_sampling:
            return None  # The step failed. As on a GPU, this makes the engine raise its error.
        return PendingOutput(self.runner.sample(grammar_output), self.pacing.busy_until)

    def execute_dummy_batch(self) -> None:
        time.sleep(self.pacing.step_seconds)

    def probe_forward(self) -> None:
        self.execute_dummy_batch()

    def synchronize_device(self) -> None:
        pass

    def reset_encoder_cache(self) -> None:
        pass

    def sleep(self, level: int = 1) -> None:
        """It has no device memory to give back."""

    def wake_up(self, tags: list[str] | None = None) -> None:
        pass
