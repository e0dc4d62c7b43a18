"""How large a model is, found without its weights."""

from typing import Any

import psutil
import torch
import transformers

from ..names import SHRINK_OPTION
from .cache import ModelError


def class_of(config: Any) -> Any:
    architecture = (config.architectures or ["model whose config names no architecture"])[0]
    if not hasattr(transformers, architecture):
        raise ModelError(f"transformers has no {architecture}")
    return getattr(transformers, architecture)


def without_weights(config: Any) -> Any:
    with torch.device("meta"):
        return class_of(config)(config)


def require_memory(name: str, config: Any, dtype: str) -> None:
    """Refuses, before they are downloaded, weights that would exhaust this machine."""
    try:
        parameters = without_weights(config).num_parameters()
    except Exception:  # vLLM may know the model all the same.
        return
    needed, total = parameters * getattr(torch, dtype).itemsize, psutil.virtual_memory().total
    if needed > total / 2:
        raise ModelError(
            f"{name} needs {needed / 1e9:,.0f} GB in {dtype}, more than half of this "
            f"machine's {total / 1e9:,.0f} GB of memory. Add --{SHRINK_OPTION}."
        )
