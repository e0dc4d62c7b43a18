"""Sleep mode, without an allocator that can give memory back."""

from collections.abc import Iterable
from typing import Any

import torch

_EVERYTHING = ("weights", "kv_cache")
_JUNK_BYTE = 0x3C  # Repeated, it is a small finite number in every type.


class SleepBackend:
    """As on a GPU, what the KV cache held is lost. The weights stay, at either level."""

    def __init__(self, vllm_config: Any) -> None:
        self._layers = vllm_config.compilation_config.static_forward_context
        self.released: set[str] = set()

    def suspend(self, *args: Any, **kwargs: Any) -> None:
        self.discard(_EVERYTHING)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def discard(self, tags: Iterable[str]) -> None:
        self.released.update(tags)
        if "kv_cache" not in self.released:
            return
        for layer in self._layers.values():
            caches = getattr(layer, "kv_cache", ())
            for cache in [caches] if isinstance(caches, torch.Tensor) else caches:
                cache.untyped_storage().fill_(_JUNK_BYTE)

    def resume(self, tags: Iterable[str] | None = None) -> None:
        self.released -= set(_EVERYTHING if tags is None else tags)
