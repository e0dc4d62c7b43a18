"""Fits a parsed `vllm serve` line to a CPU, and makes the models that it names."""

import dataclasses
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from . import models
from .names import RANDOM, SHRINK_OPTION, TINY_MODELS

_FIT_TO_CACHE = -1
_MAX_RANKS = 2


def extend(parser: Any) -> None:
    """Working on what vLLM has parsed covers every spelling of an option, and `--config`."""
    parser.add_argument(
        f"--{SHRINK_OPTION}",
        action="store_true",
        help="Serve a few narrow layers of the model's architecture, with random weights.",
    )
    parse = parser.parse_known_args

    def parse_and_fit(*args: Any, **kwargs: Any) -> tuple[Namespace, list[str]]:
        options, unknown = parse(*args, **kwargs)
        if not unknown:
            try:
                fit(options)
            except models.ModelError as error:
                sys.exit(f"vllm-chaos emulator: {error}")
        return options, unknown

    parser.parse_known_args = parse_and_fit


def fit(options: Namespace) -> None:
    name = getattr(options, "model_tag", None) or options.model
    options.enforce_eager = True
    if options.max_model_len is None:
        options.max_model_len = _FIT_TO_CACHE

    model = models.ModelSource(name, options.revision, options.trust_remote_code)
    is_random = name in TINY_MODELS or options.shrink_model
    if is_random:
        made = models.tiny(name) if name in TINY_MODELS else models.shrunk(model)
        model = models.ModelSource(str(made), None, options.trust_remote_code)
        options.model = options.model_tag = model.name
        options.revision = options.quantization = None
        options.load_format = "auto"
        options.served_model_name = options.served_model_name or [name]
        if options.tensor_parallel_size > _MAX_RANKS:
            options.tensor_parallel_size = _MAX_RANKS
            print(
                f"vllm-chaos emulator: so small a model runs at -tp {_MAX_RANKS}", file=sys.stderr
            )
    config = model.config()
    if options.dtype == "auto":
        options.dtype = _fastest_dtype(options, config)
    if config is not None and not is_random:
        models.require_memory(name, config, options.dtype)
    _fit_draft(options, model, is_random)
    options.lora_modules = options.lora_modules and [
        dataclasses.replace(adapter, path=str(models.lora(model, adapter.name)))
        if is_random or adapter.path == RANDOM
        else adapter
        for adapter in options.lora_modules
    ]


def _fastest_dtype(options: Namespace, config: Any) -> str:
    """A CPU is fastest in float32, which the kernels of linear attention and LoRA do not take."""
    if config is not None and hasattr(config.get_text_config(), "linear_num_value_heads"):
        return "bfloat16"
    if not options.enable_lora:
        return "float32"
    # vLLM refuses float16 for these.
    is_unstable = config is not None and any(n in config.model_type for n in ("gemma", "glm4"))
    return "bfloat16" if is_unstable else "float16"


def _fit_draft(options: Namespace, model: models.ModelSource, is_random: bool) -> None:
    config = options.speculative_config = dict(options.speculative_config or {})
    for key in ("method", "model"):
        if key not in config and (value := getattr(options, f"spec_{key}", None)):
            config[key] = value
            setattr(options, f"spec_{key}", None)
    if not config:
        options.speculative_config = None
        return
    named = config.get("model")
    method = config.get("method") or _method_of(named or "")
    # No trained draft fits a model whose weights are random.
    if method in models.DRAFT_METHODS and (is_random or named in (None, RANDOM)):
        config.update(method=method, model=str(models.draft(model, method)))
        config.pop("revision", None)
        config.pop("quantization", None)
    elif is_random and method.endswith("mtp"):  # transformers does not build those layers.
        config["draft_load_config"] = {"load_format": "dummy"}
    elif is_random and named and not method.startswith(("ngram", "custom")) and _method_of(named):
        raise models.ModelError(
            f"A trained {method} draft can't fit random weights, and the emulator makes only "
            f"these: {', '.join(models.DRAFT_METHODS)}."
        )


def _method_of(draft: str) -> str:
    """As vLLM infers it."""
    name = Path(draft).name.lower()
    if name in ("", "ngram", "[ngram]"):
        return ""
    return "eagle3" if "eagle3" in name else "eagle" if "eagle" in name else "draft_model"
