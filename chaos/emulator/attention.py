"""Torch in place of the three kernels behind vLLM's Triton attention back end, for speed.

The back end and its metadata stay real. What these functions do not cover goes to vLLM's kernel.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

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


def _write_or(kernel: Callable[..., None]) -> Callable[..., None]:
    def write(key: Any, value: Any, keys: Any, values: Any, slots: Any, *rest: Any) -> None:
        if keys.dtype != key.dtype:
            kernel(key, value, keys, values, slots, *rest)
            return
        tokens = (slots >= 0).nonzero()[:, 0]  # Padding has slot -1.
        slots = slots[tokens]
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
        # Unlike a slice, `narrow` raises for a length that is past the end of the table.
        blocks = block_table[row].narrow(0, skipped, last + 1 - skipped)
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
