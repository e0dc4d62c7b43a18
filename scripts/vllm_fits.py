"""Exits with the reason if vLLM's official wheel cannot be installed into the given folder."""

import platform
import shutil
import sys
from importlib.util import find_spec

NEEDED_GB = 12


def why_not(system: str, machine: str, free_gb: float) -> str | None:
    if system != "Linux" or machine not in ("x86_64", "aarch64"):
        return f"its wheel is for Linux on x86_64 or aarch64, and this is {system} on {machine}"
    if free_gb < NEEDED_GB:
        return f"it needs about {NEEDED_GB} GB of disk, and {free_gb:.1f} GB are free"
    return None


if __name__ == "__main__" and not find_spec("vllm"):
    free = shutil.disk_usage(sys.argv[1]).free / 1e9
    if reason := why_not(platform.system(), platform.machine(), free):
        sys.exit(
            f"vLLM can't be installed here: {reason}.\n"
            "'make soak-mock' and 'make test-fast' need no vLLM."
        )
