"""The copies between device and host that OffloadingConnector asks of CUDA."""

import ctypes
from typing import Any

import torch


def install() -> None:
    from vllm import _custom_ops
    from vllm.v1.kv_offload.cpu import spec

    _custom_ops.swap_blocks_batch = _copy
    if hasattr(spec, "get_device_runtime"):
        spec.get_device_runtime = _runtime
    else:
        spec.CPUOffloadingSpec.get_worker = _get_worker
        from vllm.v1.kv_offload.cpu import gpu_worker

        gpu_worker._select_swap_blocks_fn = lambda *args, **kwargs: _copy


def _copy(sources: Any, destinations: Any, sizes: Any, **_: Any) -> None:
    copies = zip(destinations.tolist(), sources.tolist(), sizes.tolist(), strict=True)
    for destination, source, size in copies:
        ctypes.memmove(destination, source, size)


def _runtime() -> Any:
    from vllm.v1.kv_offload.cpu.engines.factory import CopyEngineFactory
    from vllm.v1.kv_offload.cpu.engines.torch import TorchEngineConfig
    from vllm.v1.kv_offload.cpu.platforms.base import DeviceRuntime, RuntimeCapabilities

    class Runtime(DeviceRuntime):  # type: ignore[misc]
        capabilities = RuntimeCapabilities(cpu_offload=True)

        def create_copy_engine(self, *, device_to_cpu: bool, **_: Any) -> Any:
            config = TorchEngineConfig(device_module=torch.cuda, copy_fn=_copy)
            return CopyEngineFactory.create("torch", config=config, device_to_cpu=device_to_cpu)

    return Runtime()


def _get_worker(self: Any, kv_caches: Any) -> Any:
    """As in releases that have no device runtimes, less the check for a GPU."""
    self._worker = self._worker or self.create_worker(kv_caches)
    return self._worker
