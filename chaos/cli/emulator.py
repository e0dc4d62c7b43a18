"""`vllm-chaos emulator`: become a real vLLM server whose GPU model runner runs on a CPU."""

import os
from typing import Annotated

import typer

from chaos.target.emulator import emulator_caveat, emulator_launch
from chaos.target.vllm_python import find_python, require_vllm


def emulator(
    ctx: typer.Context,
    vllm_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Use the vLLM of this Python or virtual environment."),
    ] = None,
) -> None:
    """Serve through vLLM's real model runner, on a CPU.

    Takes a model first (optional), then any options of `vllm serve`. The built-in models have
    random weights: tiny (the default), tiny-vision, tiny-sliding and tiny-mamba. Any other model
    runs with its real weights, or with --shrink-model as a few narrow random layers.
    """
    python = find_python(vllm_python)
    if caveat := emulator_caveat(require_vllm(python, "emulator")):
        typer.echo(caveat, err=True)
    argv, env = emulator_launch(ctx.args, python=python)
    os.execve(argv[0], argv, env)
