"""GPU memory by process, where the `gpu` extra and an NVIDIA driver are installed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NamedTuple


class GpuShare(NamedTuple):
    used: int
    # On the fullest of the GPUs that the process uses.
    free: int


class Gpus:
    def __init__(self, nvml: Any = None) -> None:
        self._nvml = nvml

    def shares(self) -> dict[int, GpuShare]:
        """By pid. Empty if any GPU fails to answer: a partial sum would look like a fall."""
        nvml = self._nvml
        if nvml is None:
            return {}
        shares: dict[int, GpuShare] = {}
        try:
            for index in range(nvml.nvmlDeviceGetCount()):
                device = nvml.nvmlDeviceGetHandleByIndex(index)
                free = nvml.nvmlDeviceGetMemoryInfo(device).free
                for process in nvml.nvmlDeviceGetComputeRunningProcesses(device):
                    if process.usedGpuMemory is not None:
                        used, least = shares.get(process.pid, (0, free))
                        used += process.usedGpuMemory
                        shares[process.pid] = GpuShare(used, min(free, least))
        except nvml.NVMLError:
            return {}
        return shares


@contextmanager
def open_gpus() -> Iterator[Gpus]:
    nvml = _start()
    try:
        yield Gpus(nvml)
    finally:
        if nvml:
            with suppress(nvml.NVMLError):
                nvml.nvmlShutdown()


def _start() -> Any:
    try:
        nvml = import_module("pynvml")
    except ImportError:
        return None
    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        return None
    return nvml
