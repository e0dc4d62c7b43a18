"""`vllm-chaos hunt`."""

from typing import Annotated, Any

import typer

from chaos.cli.run_options import seconds_of, with_options

_SCENARIO = "A scenario with the workloads to send and the faults to fire beside the traces."
_ROUND = "Time under load for each start of the server."
_BUDGET = "The longest time to confirm and shrink one cause."


@with_options(
    "hunt",
    standin="Use only the stand-in, which tests the parsers. With a command, run it on that.",
    emulator="Use only the emulator, which tests the model runner. With a command, run it on that.",
    vllm_python="The Python or environment whose vLLM to search.",
    duration="Time under load, over all rounds. Default: 1h.",
    users="Ordinary requests at once, beside every other turn of traces.",
    seed="Decides the set-ups and the requests. Default: a new one.",
    out="The hunt's folder. Default: a new one under runs/.",
    resume="Carry on the hunt in --out. A longer --duration extends it.",
    waive="List this finding, but do not confirm it. May be repeated.",
)
def hunt(
    ctx: typer.Context,
    scenario: Annotated[str, typer.Argument(help=_SCENARIO)] = "hunt",
    round_time: Annotated[str, typer.Option("--round", metavar="TIME", help=_ROUND)] = "2m",
    budget: Annotated[str, typer.Option(metavar="TIME", help=_BUDGET)] = "5m",
    **given: Any,
) -> None:
    """Search for new defects in vLLM, and write a script and a bug report for each.

    It varies the server's options and needs no GPU, or it keeps to the command after `--`.
    Exit status: 0 nothing new, 1 a new cause is confirmed, 2 bad usage, 3 undecided or stopped.
    """
    from chaos.hunt.entry import run_hunt

    given |= {"scenario": scenario, "server_command": ctx.meta["server_command"]}
    times = seconds_of(round_time, "--round"), seconds_of(budget, "--budget")
    raise typer.Exit(run_hunt(given, *times))
