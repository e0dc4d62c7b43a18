"""`vllm-chaos report` and `vllm-chaos compare`, which read stored runs."""

import json
from typing import Annotated, Any

import msgspec
import typer

from chaos.core.options import OPTIONS
from chaos.util.errors import UsageError
from chaos.util.plugins import load_plugins
from chaos.util.text import printable


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


OptionalText = str | None
OptionalTexts = list[str] | None
PLUGIN = _option("--plugin", "FILE", "A plugin whose checks are to judge. May be repeated.")
_TOLERANCE = "How much worse throughput, latency and recovery may get."
_OUT = "Where to write. Default: RUN, or RUN/rejudged for a verdict on other terms."
_SCENARIO = "Judge again by the gate and waivers of this scenario, in place of the run's."
_GATE = "Judge again with this limit, such as first_token=2s. May be repeated."
_WAIVE = "Judge again with this waiver. May be repeated."
_STRICT = "Judge again, with or without warnings failing the run."


Tolerance = Annotated[float, typer.Option(metavar="PERCENT", help=_TOLERANCE)]


def share_of(tolerance: float) -> float:
    if not 0 <= tolerance <= 1000:
        raise UsageError("--tolerance: Give a percentage from 0 to 1000.")
    return tolerance / 100


def report(
    run: Annotated[str, typer.Argument(help="A run folder.", show_default=False)],
    wait: Annotated[bool, _option("--wait", None, "First wait for the run to end.")] = False,
    out: Annotated[OptionalText, _option("--out", "DIR", _OUT)] = None,
    scenario: Annotated[OptionalText, _option("--scenario", "FILE", _SCENARIO)] = None,
    gate: Annotated[OptionalTexts, _option("--gate", "KEY=VALUE", _GATE)] = None,
    waive: Annotated[OptionalTexts, _option("--waive", "SIGNATURE=REASON", _WAIVE)] = None,
    strict: Annotated[bool | None, _option("--strict/--no-strict", None, _STRICT)] = None,
    baseline: Annotated[
        OptionalText, _option("--baseline", "RUN", OPTIONS["baseline"].help)
    ] = None,
    plugin: Annotated[OptionalTexts, PLUGIN] = None,
) -> None:
    """Rebuild report.html, junit.xml and summary.md from a run's journal.

    The run may be over, still going, or killed. Its own verdict.json is never changed.
    Exit status, as the run's would be: 0 pass, 1 fail, 2 bad usage, 3 inconclusive.
    """
    from chaos.cli.rebuild import read_terms, rebuild

    terms = read_terms(scenario, gate or [], waive or [], strict, baseline, plugin or [])
    raise typer.Exit(rebuild(run, terms, out, wait))


def compare(
    old: Annotated[str, typer.Argument(help="The run to compare with.", show_default=False)],
    new: Annotated[str, typer.Argument(help="The run in question.", show_default=False)],
    tolerance: Tolerance = 10,
    strict: Annotated[bool, typer.Option("--strict", help="Warnings can regress too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    plugin: Annotated[list[str] | None, PLUGIN] = None,
    waive: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SIGNATURE=REASON",
            help="Accept a finding, a lost feature, or a known defect by its id. Repeatable.",
        ),
    ] = None,
) -> None:
    """Show what is new, fixed, faster or slower from one run to another.

    Exit status: 0 no regression, 1 a regression, 2 bad usage, 3 inconclusive.
    """
    from chaos.config.overrides import with_waivers
    from chaos.report.compare.comparison import EXIT_STATUS, compare_runs
    from chaos.report.compare.terminal import print_comparison
    from chaos.report.stored_run import folder_of, read_for_comparison

    share, waivers = share_of(tolerance), with_waivers([], waive or [])
    load_plugins(plugin or ())
    # Reading the old run can take a while, so a typo in the new is told first.
    folder_of(new)
    before, after = (read_for_comparison(run, plugin or []) for run in (old, new))
    comparison = compare_runs(before, after, share, strict, waivers)
    if as_json:
        # Through json for its ASCII escapes, which no terminal acts on.
        print(printable(json.dumps(msgspec.json.decode(msgspec.json.encode(comparison)), indent=2)))
    else:
        print_comparison(comparison)
    raise typer.Exit(EXIT_STATUS[comparison.result])
