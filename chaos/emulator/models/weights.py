"""Random weights that give varied text which depends on the whole context, and ends."""

import zlib
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load, save_file

_LOGIT_SPREAD = 3.0
# About one token in a hundred is then the end of the answer.
_END_GAIN = 1.6
# transformers saves these without a level of names that published checkpoints have and vLLM wants.
_NESTED_TOWERS = ("CLIPVisionModel", "SiglipVisionModel")


def noise(name: str, *shape: int, spread: float | None = None) -> Any:
    """The same numbers for the same name. By default a product with them keeps its size."""
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    values = torch.randn(shape, generator=generator)
    return values * (values[0].numel() ** -0.5 if spread is None else spread)


def save_random_model(build: Any, config: Any, folder: Path) -> None:
    """Saves `build(config)`, with its matrices drawn again: as built, they hardly matter."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = build(config).float()
        for name, weight in model.named_parameters():
            if weight.dim() > 1:
                is_experts = weight.dim() == 3 and "experts" in name
                spread = weight.shape[-1] ** -0.5 if is_experts else None
                weight.copy_(noise(name, *weight.shape, spread=spread))
        _scale_vocabulary(model)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    tower = getattr(model.base_model, "vision_tower", None)
    if type(tower).__name__ in _NESTED_TOWERS and not hasattr(tower, "vision_model"):
        _rename(folder / "model.safetensors", "vision_tower.", "vision_tower.vision_model.")


def _rename(file: Path, old: str, new: str) -> None:
    weights = load(file.read_bytes())
    renamed = {name.replace(old, new): weight for name, weight in weights.items()}
    save_file(renamed, file, metadata={"format": "pt"})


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
