"""`vllm-chaos compare`."""

import json
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from chaos.cli.report import PLUGIN
from chaos.util.errors import UsageError
from chaos.util.plugins import load_plugins
from chaos.util.text import printable

if TYPE_CHECKING:
    from chaos.report.compare.course import Side

_TOLERANCE = "How much worse throughput, latency and recovery may get."


def compare(
    old: Annotated[str, typer.Argument(help="The run to compare with.", show_default=False)],
    new: Annotated[str, typer.Argument(help="The run in question.", show_default=False)],
    tolerance: Annotated[float, typer.Option(metavar="PERCENT", help=_TOLERANCE)] = 10,
    strict: Annotated[bool, typer.Option("--strict", help="Warnings can regress too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    plugin: Annotated[list[str] | None, PLUGIN] = None,
) -> None:
    """Show what is new, fixed, faster or slower from one run to another.

    Exit status: 0 no regression, 1 a regression, 2 bad usage, 3 inconclusive.
    """
    # Imported late, so that the other commands start quickly.
    from chaos.cli.stored_run import folder_of
    from chaos.report.compare.comparison import EXIT_STATUS, compare_runs
    from chaos.report.compare.terminal import print_comparison

    if not 0 <= tolerance <= 1000:
        raise UsageError("--tolerance: Give a percentage from 0 to 1000.")
    load_plugins(plugin or ())
    # Reading the old run can take a while, so a typo in the new is told first.
    folder_of(new)
    before, after = (_side(run, plugin or []) for run in (old, new))
    comparison = compare_runs(before, after, tolerance / 100, strict)
    if as_json:
        # Through json for its ASCII escapes, which no terminal acts on.
        print(printable(json.dumps(msgspec.json.decode(msgspec.json.encode(comparison)), indent=2)))
    else:
        print_comparison(comparison)
    raise typer.Exit(EXIT_STATUS[comparison.result])


def _side(run: str, plugins: list[str]) -> "Side":
    from chaos.cli.stored_run import folder_of, open_run
    from chaos.report.compare.course import read_side

    side = read_side(printable(run), open_run(folder_of(run)), plugins)
    if side.verdict.preflight:
        raise UsageError(f"{run} is a preflight, which is too short to compare.")
    return side
