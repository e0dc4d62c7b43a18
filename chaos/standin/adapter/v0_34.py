"""vLLM 0.34 asks for the cache's specs themselves."""

from __future__ import annotations

from typing import Any

from vllm.v1.kv_cache_interface import FullAttentionSpec

from . import worker


class StandinWorker(worker.StandinWorker):
    def cache_spec(self) -> Any:
        return FullAttentionSpec(**self.cache_shape())

    def get_kv_cache_spec(self) -> dict[str, Any]:
        return {worker.LAYER: self.cache_spec()}
