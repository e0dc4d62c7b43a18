"""What the runner expects of a GPU in torch: streams, events, pinned memory and copies."""

import functools
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from .platform import DEVICE_MEMORY

# In these modules `is_cuda` guards what runs here too. Elsewhere it may lead to compiled code.
_CHECKING_MODULES = (
    "vllm.v1.worker.",
    "vllm.v1.sample.ops.topk_topp_triton",
    "vllm.v1.kv_offload.",
    "vllm.model_executor.layers.mamba.",
)


class DeviceEvent:
    """Work is done by the time that it is queued, so there is never anything to wait for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._recorded = 0.0

    def record(self, stream: Any = None) -> None:
        self._recorded = time.perf_counter()

    def elapsed_time(self, end: "DeviceEvent") -> float:
        return (end._recorded - self._recorded) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream(nullcontext[None]):
    device = torch.device("cpu")
    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def record_event(self, event: DeviceEvent | None = None) -> DeviceEvent:
        event = event or DeviceEvent()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def wait_stream(self, stream: Any) -> None:
        pass

    def wait_event(self, event: Any) -> None:
        pass

    def synchronize(self) -> None:
        pass


def install() -> None:
    """Call before the runner is imported."""
    stream = Stream()
    # vLLM's platform hands unknown names on to torch.cpu.
    for module in (torch, torch.cuda, torch.cpu):
        module.Event, module.Stream = DeviceEvent, Stream
    for module in (torch.accelerator, torch.cuda, torch.cpu):
        module.current_stream = module.default_stream = module.stream = _returning(stream)
        for name in ("set_stream", "synchronize", "empty_cache"):
            setattr(module, name, _returning(None))
    torch.accelerator.current_device_index = _returning(0)
    torch.accelerator.device_index = _returning(nullcontext())
    torch.accelerator.get_memory_info = _returning((DEVICE_MEMORY // 2, DEVICE_MEMORY))
    torch.cuda.get_device_capability = _returning((9, 0))
    torch.cuda.is_current_stream_capturing = _returning(False)

    # `with torch.device` lists the functions that make tensors once, and must list the originals.
    with torch.device("meta"):
        torch.empty(0)
    for name in ("empty", "zeros", "tensor"):
        setattr(torch, name, _unpinned(getattr(torch, name)))
    torch.Tensor.pin_memory = lambda tensor, *args, **kwargs: tensor.clone()
    torch.Tensor.record_stream = _returning(None)
    torch.Tensor.to = _copying(torch.Tensor.to)
    torch.Tensor.is_cuda = property(_is_cuda)


def _returning(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _unpinned(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def made(*args: Any, pin_memory: bool = False, **kwargs: Any) -> Any:
        return make(*args, **kwargs)

    return made


def _copying(to: Callable[..., Any]) -> Callable[..., Any]:
    """A transfer between host and GPU is a copy, which later steps must not overwrite."""

    def moved(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = to(tensor, *args, **kwargs)
        return result.clone() if result is tensor and kwargs.get("non_blocking") else result

    return moved


def _is_cuda(tensor: Any) -> bool:
    caller: str = sys._getframe(1).f_globals.get("__name__", "")
    return caller.startswith(_CHECKING_MODULES)
