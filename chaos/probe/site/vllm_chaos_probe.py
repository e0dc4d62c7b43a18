"""The probe's way into vLLM. With this folder on PYTHONPATH, nothing need be installed."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from pathlib import Path

# Makes this module a package whose submodules are the files one folder up.
__path__ = [str(Path(__file__).resolve().parent.parent)]


def plugin() -> None:
    """The `vllm.general_plugins` entry point. vLLM would not survive an exception from it."""
    directory = os.environ.get("CHAOS_PROBE_DIR")
    if not directory:
        return
    try:
        import_module("vllm_chaos_probe.install").install(directory)
    except Exception as error:
        print(f"The vllm-chaos probe is off: {error}", file=sys.stderr)
