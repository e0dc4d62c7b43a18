"""Draft models and EAGLE heads."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from .cache import ModelSource, cached
from .weights import noise, save_random_model

DRAFT_METHODS = ("draft_model", "eagle", "eagle3")
_SHARED_SETTINGS = (
    "vocab_size",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "max_position_embeddings",
    "bos_token_id",
    "eos_token_id",
)


def draft(target: ModelSource, method: str) -> Path:
    # vLLM infers the method from words in the path, so the target's name stays out of it.
    return cached(f"{method} draft", target.identity(), lambda to: _make(target, method, to))


def _make(target: ModelSource, method: str, folder: Path) -> None:
    """One Llama layer.

    Weights follow from their names, so for a built-in target it is the target's own first layer.
    Some of its drafts are then accepted and some rejected, and both paths run.
    """
    text = target.load(transformers.AutoConfig).get_text_config()
    settings = {name: getattr(text, name) for name in _SHARED_SETTINGS if hasattr(text, name)}
    config = transformers.LlamaConfig(
        **settings, num_hidden_layers=1, intermediate_size=128, tie_word_embeddings=False
    )
    save_random_model(transformers.LlamaForCausalLM, config, folder)
    if method == "draft_model":
        return
    file = folder / "model.safetensors"
    weights = {
        name.removeprefix("model."): value.clone() for name, value in load_file(file).items()
    }
    if method == "eagle":
        _to_eagle(weights, config.hidden_size)
    else:
        _to_eagle3(weights, config.hidden_size)
        last = text.num_hidden_layers
        settings = json.loads((folder / "config.json").read_bytes())
        layers = list(range(max(0, last - 2), last + 1))
        # The runner looks for this at the top, and the head under `eagle_config`.
        settings["eagle_config"] = {"eagle_aux_hidden_state_layer_ids": layers}
        settings |= settings["eagle_config"]
        settings["draft_vocab_size"] = config.vocab_size
        (folder / "config.json").write_text(json.dumps(settings))
    file.unlink()
    save_file(weights, file)


def _to_eagle(weights: dict[str, Any], width: int) -> None:
    for name in ("embed_tokens", "lm_head", "norm", "layers.0.input_layernorm"):
        del weights[f"{name}.weight"]
    # Its input is the token's embedding beside the target's hidden state.
    weights["fc.weight"] = torch.cat([torch.eye(width), noise("fc", width, width) / 10], dim=1)


def _to_eagle3(weights: dict[str, Any], width: int) -> None:
    del weights["embed_tokens.weight"]
    weights["fc.weight"] = noise("fc", width, 3 * width) / 10
    weights["layers.0.hidden_norm.weight"] = torch.ones(width)
    # The token's embedding gets in only through attention, so each token attends to itself.
    for part, gain in {"q": 2, "k": 2, "v": 1, "o": 1}.items():
        name = f"layers.0.self_attn.{part}_proj.weight"
        rows, columns = weights[name].shape
        weights[name] = gain * torch.eye(rows, columns if part == "o" else 2 * width)
