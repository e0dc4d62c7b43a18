"""Mixtures of experts: vLLM's Triton kernel, with torch in place of the CUDA ones round it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import gelu, silu


def install() -> None:
    from vllm import _custom_ops as ops
    from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as method
    from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts

    choice = method.UnquantizedMoeBackend.TRITON, TritonExperts
    method.select_unquantized_moe_backend = lambda *args, **kwargs: choice
    ops.topk_softmax = _routing(lambda logits: logits.softmax(-1))
    ops.topk_sigmoid = _routing(torch.sigmoid)
    ops.moe_align_block_size = _align
    ops.moe_sum = _sum
    compiled = torch.ops._C
    compiled.silu_and_mul = _gated(silu)
    compiled.gelu_and_mul = _gated(gelu)
    compiled.gelu_tanh_and_mul = _gated(lambda gate: gelu(gate, approximate="tanh"))
    compiled.swigluoai_and_mul = _swiglu_of_gpt_oss


def _routing(score: Callable[[Any], Any]) -> Callable[..., None]:
    def route(
        weights: Any,
        experts: Any,
        _sources: Any,
        logits: Any,
        renormalize: bool = False,
        e_score_correction_bias: Any = None,
        routed_scaling_factor: float = 1.0,
        is_padding: Any = None,
    ) -> None:
        scores = score(logits.float())
        ranked = scores if e_score_correction_bias is None else scores + e_score_correction_bias
        chosen = ranked.topk(experts.shape[1]).indices
        scores = scores.gather(1, chosen)
        if renormalize:
            scores /= scores.sum(1, keepdim=True)
        weights.copy_(scores * routed_scaling_factor)
        experts.copy_(chosen if is_padding is None else chosen.masked_fill(is_padding[:, None], -1))

    return route


def _align(
    chosen: Any,
    count: int,
    block_size: int,
    sorted_routes: Any,
    block_experts: Any,
    padded_length: Any,
    expert_map: Any = None,
    scatter_idx: Any = None,
) -> None:
    """Sorts the routes from tokens to experts by expert, each expert's padded to whole blocks."""
    chosen = _local(chosen.flatten(), expert_map)
    sorted_routes.fill_(len(chosen))
    block_experts.fill_(-1)
    block = 0
    for expert in range(count):
        routes = (chosen == expert).nonzero()[:, 0]
        blocks = -(-len(routes) // block_size)
        sorted_routes.narrow(0, block * block_size, len(routes)).copy_(routes)
        block_experts.narrow(0, block, blocks).fill_(expert)
        block += blocks
    padded_length.fill_(block * block_size)
    if scatter_idx is not None:
        scatter_idx[:, 0] = torch.arange(len(chosen)).masked_fill(chosen < 0, -1)


def _sum(parts: Any, out: Any, chosen: Any = None, expert_map: Any = None) -> None:
    if chosen is not None:
        parts = parts.masked_fill(_local(chosen, expert_map)[..., None] < 0, 0)
    out.copy_(parts.sum(1))


def _local(chosen: Any, expert_map: Any) -> Any:
    """Each expert's number on this rank, or -1."""
    return chosen if expert_map is None else expert_map[chosen].masked_fill(chosen < 0, -1)


def _gated(activation: Callable[[Any], Any]) -> Callable[[Any, Any], None]:
    def activate(out: Any, both: Any) -> None:
        gate, up = both.chunk(2, dim=-1)
        out.copy_(activation(gate) * up)

    return activate


def _swiglu_of_gpt_oss(out: Any, both: Any, alpha: float = 1.702, limit: float = 7.0) -> None:
    gate, up = both[..., ::2].clamp(max=limit), both[..., 1::2].clamp(-limit, limit)
    out.copy_(gate * torch.sigmoid(alpha * gate) * (up + 1))
