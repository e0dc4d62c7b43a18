"""`vllm-chaos standin`: become a real vLLM server that needs no GPU."""

import os
from typing import Annotated

import typer

from chaos.standin.pacing import LONGEST_MS, STEP_VARIABLE, TOKEN_VARIABLE
from chaos.target.standin import adapter_caveat, standin_launch, standin_version
from chaos.target.vllm_python import find_python
from chaos.util.durations import parse_duration
from chaos.util.errors import UsageError


def standin(
    ctx: typer.Context,
    step_time: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help=f"Fixed time of each engine step. Default: {STEP_VARIABLE}, or 10ms.",
        ),
    ] = None,
    token_time: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help=f"Added for each token in the step. Default: {TOKEN_VARIABLE}, or 0.02ms.",
        ),
    ] = None,
    vllm_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Use the vLLM of this Python or virtual environment."),
    ] = None,
) -> None:
    """Serve through real vLLM with no weights and no GPU.

    Takes a model first (optional), then any options of `vllm serve`.
    """
    env = dict(os.environ)
    if step_time is not None:
        env[STEP_VARIABLE] = _milliseconds("--step-time", step_time)
    if token_time is not None:
        env[TOKEN_VARIABLE] = _milliseconds("--token-time", token_time)
    python = find_python(vllm_python)
    version = standin_version(python)
    argv, env = standin_launch(ctx.args, python=python, env=env, version=version)
    if caveat := adapter_caveat(version):
        typer.echo(caveat, err=True)
    os.execve(argv[0], argv, env)


def _milliseconds(option: str, duration: str) -> str:
    try:
        milliseconds = parse_duration(duration) * 1000
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None
    if milliseconds > LONGEST_MS:
        raise UsageError(f"{option}: {duration!r} is longer than the limit of 1m.")
    return f"{milliseconds:g}"
