"""Random weights that give varied text which depends on the whole context, and ends."""

import zlib
from typing import Any

import torch

_LOGIT_SPREAD = 3.0
# About one token in a hundred is then the end of the answer.
_END_GAIN = 1.6


def noise(name: str, *shape: int, spread: float | None = None) -> Any:
    """The same numbers for the same name. By default a product with them keeps its size."""
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    values = torch.randn(shape, generator=generator)
    return values * (values[0].numel() ** -0.5 if spread is None else spread)


def random_model(build: Any, config: Any) -> Any:
    """`build(config)`, with its matrices drawn again: as built, they are too small to matter."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = build(config).float()
        for name, weight in model.named_parameters():
            if weight.dim() > 1:
                is_experts = weight.dim() == 3 and "experts" in name
                spread = weight.shape[-1] ** -0.5 if is_experts else None
                weight.copy_(noise(name, *weight.shape, spread=spread))
        _scale_vocabulary(model)
    return model


def _scale_vocabulary(model: Any) -> None:
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    width = embedding.weight.shape[1]
    scale = float(getattr(embedding, "embed_scale", 1))
    if head is not None and head.weight is embedding.weight:
        embedding.weight /= scale**0.5
        # Each token would predict itself, were it not for random signs in the last norm.
        named = model.get_decoder().named_parameters()
        *_, norm = (w for name, w in named if w.shape == (width,) and name.endswith("weight"))
        norm += noise("signs", width, spread=1).sign() - 1
    else:
        embedding.weight *= width**0.5 / scale
    if head is not None:
        head.weight *= _LOGIT_SPREAD
        ends = getattr(model.config.get_text_config(), "eos_token_id", None)
        head.weight[[] if ends is None else ends] *= _END_GAIN
