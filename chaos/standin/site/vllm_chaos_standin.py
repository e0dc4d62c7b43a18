"""The stand-in's way into vLLM. With this folder on PYTHONPATH, nothing need be installed."""

from __future__ import annotations

import os
from pathlib import Path

# Makes this module a package whose submodules are the files one folder up.
__path__ = [str(Path(__file__).resolve().parent.parent)]


def platform() -> str | None:
    """The `vllm.platform_plugins` entry point."""
    switched_on = os.environ.get("CHAOS_STANDIN") == "1"
    return "vllm_chaos_standin.adapter.platform.StandinPlatform" if switched_on else None
