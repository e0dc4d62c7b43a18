"""A platform with no kernels, whose worker is the stand-in."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from vllm.platforms.interface import Platform, PlatformEnum

from ..families import FAMILIES, FAMILY_VARIABLE, FOLDER_VARIABLE
from .model_folder import ensure_folder

_BLOCK_SIZE = 16


class StandinPlatform(Platform):  # type: ignore[misc]
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
    dist_backend = "gloo"
    simple_compile_backend = "eager"

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        if vllm_config.speculative_config is not None:
            raise ValueError("The stand-in has no speculative decoding: drop --speculative-config.")
        model = vllm_config.model_config
        if model is not None and model.runner_type != "generate":
            raise ValueError(f"The stand-in only generates text; {model.model} is not set up to.")
        if vllm_config.parallel_config.worker_cls == "auto":
            from vllm.v1.worker.worker_base import WorkerBase

            adapter = "worker" if hasattr(WorkerBase, "sample_tokens") else "v0_10"
            vllm_config.parallel_config.worker_cls = f"{__package__}.{adapter}.StandinWorker"
        if vllm_config.cache_config and vllm_config.cache_config.block_size is None:
            vllm_config.cache_config.block_size = _BLOCK_SIZE

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        from vllm.model_executor.models import registry

        # It spends 10 s on a process that only keeps CUDA out of this one.
        registry._run_in_subprocess = lambda inspect_model: inspect_model()
        if family := os.environ.get(FAMILY_VARIABLE):
            ensure_folder(FAMILIES[family], Path(os.environ[FOLDER_VARIABLE]))

    @classmethod
    def supports_v1(cls, model_config: Any) -> bool:
        """Asked by the releases that also have the old engine."""
        return True

    @classmethod
    def is_async_output_supported(cls, enforce_eager: bool | None) -> bool:
        return False

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "stand-in"

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return 16 << 30

    @classmethod
    def set_device(cls, device: Any) -> None:
        pass

    @classmethod
    def manual_seed_all(cls, seed: int) -> None:
        pass
