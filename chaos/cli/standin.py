"""`vllm-chaos standin`: become a real vLLM server that needs no GPU."""

import os
from typing import Annotated

import typer

from chaos.durations import parse_duration
from chaos.errors import UsageError
from chaos.standin.pacing import LONGEST_MS, STEP_VARIABLE, TOKEN_VARIABLE
from chaos.target.standin import standin_launch, why_unavailable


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
) -> None:
    """Serve through real vLLM with no weights and no GPU.

    Takes a model first (optional), then any options of `vllm serve`.
    """
    env = dict(os.environ)
    if step_time is not None:
        env[STEP_VARIABLE] = _milliseconds("--step-time", step_time)
    if token_time is not None:
        env[TOKEN_VARIABLE] = _milliseconds("--token-time", token_time)
    argv, env = standin_launch(ctx.args, env=env)
    if reason := why_unavailable():
        raise UsageError(reason)
    os.execve(argv[0], argv, env)


def _milliseconds(option: str, duration: str) -> str:
    try:
        milliseconds = parse_duration(duration) * 1000
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None
    if milliseconds > LONGEST_MS:
        raise UsageError(f"{option}: {duration!r} is longer than the limit of 1m.")
    return f"{milliseconds:g}"
