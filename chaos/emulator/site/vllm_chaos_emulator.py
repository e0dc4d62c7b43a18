"""The emulator's entry point. With this folder on PYTHONPATH, nothing need be installed."""

import os
from pathlib import Path

# Makes this module a package whose submodules are the files one folder up.
__path__ = [str(Path(__file__).resolve().parent.parent)]


def platform() -> str | None:
    """The `vllm.platform_plugins` entry point."""
    switched_on = os.environ.get("CHAOS_EMULATOR") == "1"
    return "vllm_chaos_emulator.platform.EmulatorPlatform" if switched_on else None
