"""GPU memory by process, where the `gpu` extra and an NVIDIA driver are installed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NamedTuple

from chaos.events import GpuGap


class GpuShare(NamedTuple):
    used: int
    # On the fullest of the GPUs that the process uses.
    free: int | None = None


class Gpus:
    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml

    def shares(self, pids: Collection[int]) -> dict[int, GpuShare] | GpuGap:
        """By pid, or why not. If any GPU fails to answer, a partial sum would look like a fall."""
        nvml, listed, has_mig = self._nvml, set(), False
        shares: dict[int, GpuShare] = {}
        try:
            for index in range(nvml.nvmlDeviceGetCount()):
                device = nvml.nvmlDeviceGetHandleByIndex(index)
                if self._is_partitioned(device):
                    has_mig = True
                    continue
                free = nvml.nvmlDeviceGetMemoryInfo(device).free
                for process in nvml.nvmlDeviceGetComputeRunningProcesses(device):
                    listed.add(process.pid)
                    if process.pid in pids and process.usedGpuMemory:
                        used, least = shares.get(process.pid, GpuShare(0))
                        used += process.usedGpuMemory
                        shares[process.pid] = GpuShare(
                            used, free if least is None else min(free, least)
                        )
        except nvml.NVMLError:
            return "refused"
        if shares:
            return shares
        return "refused" if listed.intersection(pids) else "mig" if has_mig else "other-pids"

    def close(self) -> None:
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlShutdown()

    def _is_partitioned(self, device: Any) -> bool:
        try:
            return bool(self._nvml.nvmlDeviceGetMigMode(device)[0])
        except self._nvml.NVMLError:  # Most GPUs do not know of MIG.
            return False


@contextmanager
def open_gpus() -> Iterator[Gpus | GpuGap]:
    gpus = _start()
    try:
        yield gpus
    finally:
        if isinstance(gpus, Gpus):
            gpus.close()


def _start() -> Gpus | GpuGap:
    try:
        nvml = import_module("pynvml")
    except ImportError:
        return "no-package"
    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        return "no-driver"
    return Gpus(nvml)
