"""What the stand-in and the emulator, the two ways to run vLLM without a GPU, have in common."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from chaos.core.options import SimulatorName
from chaos.target.local_server import processes_at
from chaos.target.processes import ProcessTree
from chaos.target.serve_command import loading_plugin

_VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Keeps `python -m` from importing a folder named vllm in the current directory.
    "PYTHONSAFEPATH": "1",
}
# What takes most of a start. Each release has only some of them.
_MODULES = [
    "vllm.entrypoints.cli.benchmark.main",
    "vllm.entrypoints.cli.serve",
    "vllm.entrypoints.cli.openai",
    "vllm.entrypoints.cli.preload",
    "vllm.entrypoints.cli.run_batch",
    "vllm.entrypoints.launchers.run_batch",
    "vllm.entrypoints.openai.chat_completion.api_router",
    "vllm.entrypoints.openai.responses.api_router",
    "vllm.entrypoints.anthropic.api_router",
    "vllm.v1.engine.async_llm",
    "vllm.v1.engine.core",
    "vllm.kernels",
    "vllm.model_executor.layers.quantization.fp8",
    "vllm.model_executor.layers.quantization.online.base",
    "vllm.model_executor.model_loader.weight_utils",
]
_WORKERS: dict[SimulatorName, str] = {
    "standin": "vllm_chaos_standin.adapter.worker",
    "emulator": "vllm_chaos_emulator.worker",
}


def modules_to_preload(name: SimulatorName) -> list[str]:
    # Coverage must come before the modules that it measures.
    return ["vllm_chaos_probe.coverage", *_MODULES, _WORKERS[name]]


def plugin_environment(
    env: Mapping[str, str], site: Path, plugin: str, variables: Mapping[str, str]
) -> dict[str, str]:
    """`env`, in which vLLM loads the platform plugin in `site`. `variables` are defaults."""
    full = {**_VARIABLES, **variables, **env} | loading_plugin(env, site, plugin)
    full.pop("VLLM_TARGET_DEVICE", None)  # "cpu" would outrank any platform plugin.
    return full


def simulator_at(url: str, tree: ProcessTree | None) -> SimulatorName | None:
    """What a server that runs already was started with, if its process is ours to see."""
    with suppress(psutil.Error):
        for process in processes_at(url, tree):
            env = process.environ()
            for name in _WORKERS:
                if env.get(f"CHAOS_{name.upper()}") == "1":
                    return name
    return None
