"""Tells a failure for want of a GPU from a failure that a GPU would have had too."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from .kernels.errors import EmulatorLimitError, KernelError

_DEVICE = f"{__package__}.device"
_GPU_MODULES = ("torch.cuda", "torch.accelerator", "triton.backends", "flashinfer", "pynvml")
# What torch says of an operation, a type or a device that it lacks here.
_TORCH_LACKS = (
    "not implemented for '",
    "with arguments from the 'CPU' backend",
    "Found no NVIDIA driver",
    "No CUDA GPUs are available",
    "CUDA driver version is insufficient",
    "pinned memory allocator",
)


@contextmanager
def naming_limits() -> Iterator[None]:
    try:
        yield
    except (EmulatorLimitError, KernelError):
        raise
    except Exception as error:
        if not _is_limit(error):
            raise
        what = str(error).partition("\n")[0][:300]
        raise EmulatorLimitError(
            f"it can't do this as a GPU does ({type(error).__name__}: {what})"
        ) from error


def _is_limit(error: Exception) -> bool:
    if isinstance(error, AttributeError):
        owner = type(error.obj)
        # A compiled operator, or a method that our streams and events lack.
        if owner.__name__ == "_OpNamespace" or owner.__module__ == _DEVICE:
            return True
    if isinstance(error, ImportError) or any(words in str(error) for words in _TORCH_LACKS):
        return True
    *_, (innermost, _line) = traceback.walk_tb(error.__traceback__)
    module = str(innermost.f_globals.get("__name__"))
    # `device` only hands vLLM's own calls on to torch.
    return module != _DEVICE and module.startswith((*_GPU_MODULES, f"{__package__}."))
