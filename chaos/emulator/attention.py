"""Torch in place of the three kernels behind vLLM's Triton attention back end, for speed.

The back end and its metadata stay real. What these functions do not cover goes to vLLM's kernel.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from .kernels.errors import IllegalMemoryAccessError

# Each changes the result when it is set.
_RARE_ARGUMENTS = (
    "alibi_slopes",
    "sinks",
    "qq_bias",
    "output_scale",
    "mm_prefix_range",
    "rswa_prefix_lens",
)


def install() -> None:
    from vllm.v1.attention.backends import triton_attn as backend

    backend.unified_attention = _paged_or(backend.unified_attention)
    backend.triton_reshape_and_cache_flash = _write_or(backend.triton_reshape_and_cache_flash)
    backend.context_attention_fwd = _encoder_or(backend.context_attention_fwd)


def allow_every_cache_type() -> None:
    """vLLM asks the device's compute capability before it stores fp8 or bfloat16."""
    from vllm.v1.attention.ops import triton_reshape_and_cache_flash as writing

    writing._is_supported_kv_cache_dtype = lambda name: True


def _write_or(kernel: Callable[..., None]) -> Callable[..., None]:
    def write(key: Any, value: Any, keys: Any, values: Any, slots: Any, *rest: Any) -> None:
        if keys.dtype != key.dtype:
            kernel(key, value, keys, values, slots, *rest)
            return
        tokens = (slots >= 0).nonzero()[:, 0]  # Padding has slot -1.
        slots = slots[tokens]
        _require_below(slots.tolist(), keys.shape[0] * keys.shape[1], "writes slot")
        place = slots // keys.shape[1], slots % keys.shape[1]
        keys[place], values[place] = key[tokens], value[tokens]

    return write


def _paged_or(kernel: Callable[..., None]) -> Callable[..., None]:
    def attend(**given: Any) -> None:
        plain = (
            given["causal"] is True
            and given["k"].dtype == given["q"].dtype
            and not given["softcap"]
            and given.get("chunk_lookback", -1) < 0
            and all(given.get(name) is None for name in _RARE_ARGUMENTS)
        )
        (_paged if plain else kernel)(**given)

    return attend


def _paged(
    *,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    cu_seqlens_q: Any,
    seqused_k: Any,
    block_table: Any,
    softmax_scale: float,
    window_size: tuple[int, int],
    **_: Any,
) -> None:
    block_size, window = k.shape[1], window_size[0]
    requests = zip(pairwise(cu_seqlens_q.tolist()), seqused_k.tolist(), strict=False)
    for row, ((start, end), length) in enumerate(requests):
        if start == end or not length:
            continue
        computed = length - (end - start)
        first = max(0, computed - window) if window >= 0 else 0
        skipped, last = first // block_size, (length - 1) // block_size
        _require_below([computed], length, "starts at position")
        _require_below([last], block_table.shape[1], "reads the block table's column")
        blocks = block_table[row, skipped : last + 1]
        _require_below(blocks.tolist(), k.shape[0], "reads block")
        keys, values = (
            cache.index_select(0, blocks)
            .flatten(0, 1)
            .narrow(0, first % block_size, length - first)
            for cache in (k, v)
        )
        mask = None
        if end - start > 1:
            queries, seen = torch.arange(computed, length)[:, None], torch.arange(first, length)
            mask = seen <= queries
            if window >= 0:
                mask &= seen >= queries - window
        out[start:end] = _attention(q[start:end], keys, values, mask, softmax_scale)


def _require_below(indices: list[int], limit: int, what: str) -> None:
    if indices and (min(indices) < 0 or max(indices) >= limit):
        wrong = next(index for index in indices if not 0 <= index < limit)
        raise IllegalMemoryAccessError(f"attention {what} {wrong} of {limit}")


def _encoder_or(kernel: Callable[..., None]) -> Callable[..., None]:
    def attend(**given: Any) -> None:
        if given["is_causal"] or given["sliding_window_q"] >= 0 or given.get("sinks") is not None:
            kernel(**given)
            return
        starts, lengths = given["b_start_loc"].tolist(), given["b_seq_len"].tolist()
        for start, length in zip(starts, lengths, strict=False):
            q, k, v, out = (given[name][start : start + length] for name in "qkvo")
            out.copy_(_attention(q, k, v, None, given["softmax_scale"]))

    return attend


def _attention(q: Any, k: Any, v: Any, mask: Any, scale: float) -> Any:
    """Each of q, k, v and the result is (tokens, heads, head size)."""
    q, k, v = (part.transpose(0, 1)[None].float() for part in (q, k, v))
    result = scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale, enable_gqa=True)
    return result[0].transpose(0, 1)
