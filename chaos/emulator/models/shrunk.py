"""A named model's own architecture, tokenizer and template, with a few narrow random layers."""

import shutil
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import snapshot_download

from .cache import ModelError, ModelSource, cached
from .size import class_of, without_weights
from .weights import save_random_model

_WIDTH, _HEADS, _HEAD_SIZE = 128, 4, 32
_MAX_PARAMETERS = 200_000_000
# The most that each setting may be, under the names that architectures give it.
_LIMITS = {
    _WIDTH: (
        "hidden_size",
        "embed_dim",
        "out_hidden_size",
        "projection_dim",
        "moe_intermediate_size",
        "shared_expert_intermediate_size",
        "shared_intermediate_size",
    ),
    2 * _WIDTH: ("intermediate_size", "ffn_dim", "n_inner", "hidden_dim"),
    8: ("num_experts", "num_local_experts", "n_routed_experts", "mamba_num_heads"),
    _HEADS: ("linear_num_value_heads",),
    2: ("num_experts_per_tok", "depth", "linear_num_key_heads"),
    1: ("n_group", "topk_group", "first_k_dense_replace"),
}
_SMALL_FILES = (
    "*_Pooling/config.json",
    "*.json",
    "*.jinja",
    "*.txt",
    "*.model",
    "*.model.v*",
    "*.tiktoken",
    "*.py",
)
_DESCRIBE_WEIGHTS = ("*.index.json", "params.json", "*quant*_config.json")


def shrunk(source: ModelSource) -> Path:
    return cached(f"shrunk {source.name}", source.identity(), lambda folder: _make(source, folder))


def _make(source: ModelSource, folder: Path) -> None:
    config = source.load(transformers.AutoConfig)
    shrink_config(config)
    size = without_weights(config).num_parameters()
    if size > _MAX_PARAMETERS:
        raise ModelError(f"it still has {size:,} parameters, and the limit is {_MAX_PARAMETERS:,}")
    original = Path(source.name)
    if not original.is_dir():
        patterns = list(_SMALL_FILES)
        original = Path(
            snapshot_download(source.name, revision=source.revision, allow_patterns=patterns)
        )
    for file in {file for pattern in _SMALL_FILES for file in original.glob(pattern)}:
        if not any(map(file.match, _DESCRIBE_WEIGHTS)):
            copy = folder / file.relative_to(original)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
    save_random_model(class_of(config), config, folder)
    for file in original.glob("generation_config.json"):  # Saving replaced it.
        shutil.copyfile(file, folder / file.name)


def shrink_config(config: Any) -> None:
    """Changes `config` and those inside it."""
    vars(config).pop("quantization_config", None)
    old_head_size = _head_size(config)
    for limit, names in _LIMITS.items():
        for name in names:
            if _number(config, name) > limit:
                setattr(config, name, limit)
    if old_head_size:
        _shrink_heads(config, old_head_size)
    if _number(config, "mamba_n_heads"):
        config.mamba_n_groups = 1
        config.mamba_n_heads = config.mamba_expand * config.hidden_size // config.mamba_d_head
    if _number(config, "num_hidden_layers") > 2:
        _shrink_layers(config)
    for inner in vars(config).values():
        if isinstance(inner, transformers.PretrainedConfig):
            shrink_config(inner)


def _number(config: Any, name: str) -> int:
    value = getattr(config, name, None)
    return value if isinstance(value, int) else 0


def _head_size(config: Any) -> int:
    heads = _number(config, "num_attention_heads")
    return _number(config, "head_dim") or (heads and _number(config, "hidden_size") // heads)


def _shrink_heads(config: Any, old_head_size: int) -> None:
    grouped = _number(config, "num_key_value_heads") < config.num_attention_heads
    config.num_attention_heads = _HEADS
    if _number(config, "num_key_value_heads"):
        config.num_key_value_heads = _HEADS // 2 if grouped else _HEADS
    if _number(config, "qk_rope_head_dim"):  # Latent attention has sizes of its own.
        config.num_key_value_heads = _HEADS
        return
    if vars(config).get("head_dim"):
        config.head_dim = _HEAD_SIZE
    # These settings divide up the dimensions of a head.
    rope = getattr(config, "rope_parameters", None) or {}
    if sections := rope.get("mrope_section"):
        total = sum(sections) * _HEAD_SIZE // old_head_size
        rest = [section * _HEAD_SIZE // old_head_size for section in sections[1:]]
        rope["mrope_section"] = [total - sum(rest), *rest]
    for name in ("short_factor", "long_factor"):
        if factors := rope.get(name):
            rope[name] = factors[: len(factors) * _HEAD_SIZE // old_head_size]


def _shrink_layers(config: Any) -> None:
    """Keeps the first layer of each type, and at least two."""
    count = config.num_hidden_layers
    per_layer = {
        name: value
        for name, value in vars(config).items()
        if isinstance(value, list) and len(value) == count
    }
    kinds = [repr([values[layer] for values in per_layer.values()]) for layer in range(count)]
    kept = sorted({kinds.index(kind) for kind in kinds})[:4]
    kept = kept if len(kept) > 1 else [0, 1]
    config.num_hidden_layers = len(kept)
    for name, values in per_layer.items():
        setattr(config, name, [values[layer] for layer in kept])
