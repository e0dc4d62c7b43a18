"""What the stand-in and the emulator, the two ways to run vLLM without a GPU, have in common."""

import os
from collections.abc import Mapping
from pathlib import Path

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


def plugin_environment(
    env: Mapping[str, str], site: Path, plugin: str, variables: Mapping[str, str]
) -> dict[str, str]:
    """`env`, in which vLLM loads the platform plugin in `site`. `variables` are defaults."""
    full = {**_VARIABLES, **variables, **env}
    full["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), env.get("PYTHONPATH")]))
    if "VLLM_PLUGINS" in env:  # When set, it lists the only plugins that load.
        full["VLLM_PLUGINS"] = ",".join(filter(None, [env["VLLM_PLUGINS"], plugin]))
    full.pop("VLLM_TARGET_DEVICE", None)  # "cpu" would outrank any platform plugin.
    return full
