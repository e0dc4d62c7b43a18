"""Runs Triton kernels on CPU tensors, and checks each of their memory accesses."""

import os
from functools import cache

from .errors import EmulatorLimitError, IllegalMemoryAccessError
from .state import request_state
from .steps import step

__all__ = ["EmulatorLimitError", "IllegalMemoryAccessError", "install", "request_state", "step"]


@cache
def install() -> None:
    """Makes every Triton launch in this process run on the CPU."""
    from . import addresses, hooks, interpreter, launch

    hooks.install()
    if os.environ.get("VLLM_CHAOS_KERNELS") == "interpreter":
        interpreter.install()
    else:
        addresses.install()
        launch.install()
