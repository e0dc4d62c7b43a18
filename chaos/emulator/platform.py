"""An out-of-tree platform whose device is the CPU.

It must not claim to be vLLM's CPU platform, for which the runner takes other paths.
"""

from typing import Any

import torch
from vllm.platforms.interface import Platform, PlatformEnum

from .kernels.errors import EmulatorLimitError
from .names import SHRINK_OPTION

DEVICE_MEMORY = 16 << 30


class EmulatorPlatform(Platform):  # type: ignore[misc]
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    simple_compile_backend = "eager"

    @property
    def supported_dtypes(self) -> list[Any]:
        return [torch.float32, torch.float16, torch.bfloat16]

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        from vllm.model_executor.models import registry

        # It spends 10 s on a process whose only use is to keep CUDA out of this one.
        registry._run_in_subprocess = lambda inspect_model: inspect_model()
        if parser is not None:
            from .arguments import extend

            extend(parser)

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        model, parallel = vllm_config.model_config, vllm_config.parallel_config
        if model is not None and model.quantization is not None:
            raise EmulatorLimitError(
                f"it has no kernels for {model.quantization} quantization. Name a model that is "
                f"not quantized, or add --{SHRINK_OPTION}."
            )
        if parallel.worker_cls == "auto":
            parallel.worker_cls = f"{__package__}.worker.EmulatorWorker"
        parallel.disable_custom_all_reduce = True

    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        return "vllm.v1.attention.backends.triton_attn.TritonAttentionBackend"

    @classmethod
    def get_punica_wrapper(cls) -> str:
        return "vllm.lora.punica_wrapper.punica_gpu.PunicaWrapperGPU"

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def get_accelerator_view_from_cpu_tensor(cls, cpu_tensor: Any) -> Any:
        return cpu_tensor

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "emulator"

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return DEVICE_MEMORY

    @classmethod
    def get_current_memory_usage(cls, device: Any = None) -> float:
        return 0

    @classmethod
    def num_compute_units(cls, device_id: int = 0) -> int:
        return 8

    @classmethod
    def set_device(cls, device: Any) -> None:
        pass

    @classmethod
    def manual_seed_all(cls, seed: int) -> None:
        pass

    @classmethod
    def check_if_supports_dtype(cls, dtype: Any) -> None:
        pass

    @classmethod
    def support_hybrid_kv_cache(cls) -> bool:
        return True

    @classmethod
    def check_runner_kv_caches_multi_layer(cls) -> None:
        pass

    @classmethod
    def discover_numa_topology(cls) -> list[list[int]]:
        """NixlConnector asks this of a device named cpu."""
        return []

    def is_sleep_mode_available(self) -> bool:
        return True
