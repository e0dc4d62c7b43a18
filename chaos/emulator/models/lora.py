"""LoRA adapters."""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from .cache import ModelError, ModelSource, cached
from .size import without_weights
from .weights import noise

_RANK = 8
_MODULES = ("q_proj", "v_proj", "qkv_proj", "o_proj", "down_proj")


def lora(base: ModelSource, name: str) -> Path:
    """Each name gives other weights, and so other answers."""
    return cached(f"adapter {name}", base.identity(), lambda folder: _make(base, name, folder))


def _make(base: ModelSource, name: str, folder: Path) -> None:
    model = without_weights(base.load(transformers.AutoConfig))
    text_modules = set(model.get_decoder().modules())
    weights, targets = {}, set()
    for path, module in model.named_modules():
        kind = path.rpartition(".")[2]
        if module in text_modules and kind in _MODULES and isinstance(module, torch.nn.Linear):
            targets.add(kind)
            key = f"base_model.model.{path}.lora"
            weights[f"{key}_A.weight"] = noise(f"{name} {key} A", _RANK, module.in_features)
            weights[f"{key}_B.weight"] = noise(f"{name} {key} B", module.out_features, _RANK) / 2
    if not weights:
        raise ModelError(f"the model has none of {', '.join(_MODULES)}")
    settings = {
        "peft_type": "LORA",
        "r": _RANK,
        "lora_alpha": _RANK,
        "target_modules": sorted(targets),
        "bias": "none",
    }
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    save_file(weights, folder / "adapter_model.safetensors")
