"""Runs things in the Python of the vLLM that `shrink` launched, without any part of ours."""

import os
from contextlib import suppress
from typing import NamedTuple

import anyio

from chaos.config.settings import Settings
from chaos.target.serve_command import python_of, split_serve
from chaos.util.terminal import say

# Importing vLLM takes most of it.
_TIME_LIMIT = 300.0


class Output(NamedTuple):
    status: int
    text: str


async def run_python(
    settings: Settings, what: str, *arguments: str, source: str = ""
) -> Output | None:
    """None if that Python is not known, or takes too long."""
    parts = split_serve(settings.command)
    python = parts and python_of(parts[0], settings.env.get("PATH"))
    # The user's own variables, since the server's would load the stand-in or the emulator.
    env = os.environ | {"PYTHONSAFEPATH": "1"}
    if python:
        say(f"Running {what}")
        with anyio.move_on_after(_TIME_LIMIT), suppress(OSError):
            argv, given = [*python, *arguments], source.encode(errors="backslashreplace")
            done = await anyio.run_process(argv, input=given or b"\n", check=False, env=env)
            return Output(done.returncode, done.stdout.decode(errors="replace"))
    return None


async def collect_env(settings: Settings) -> str:
    """What vLLM's bug report form asks for. Empty if it can't be had."""
    output = await run_python(settings, "vllm collect-env", "-m", "vllm.collect_env")
    return output.text.strip() if output and not output.status else ""
