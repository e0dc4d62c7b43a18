"""`vllm-chaos report`."""

from typing import Annotated, Any

import typer

from chaos.core.options import OPTIONS


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Text = str | None
Texts = list[str] | None
PLUGIN = _option("--plugin", "FILE", "A plugin whose checks are to judge. May be repeated.")
_OUT = "Where to write. Default: RUN, or RUN/rejudged for a verdict on other terms."
_SCENARIO = "Judge again by the gate and waivers of this scenario, in place of the run's."
_GATE = "Judge again with this limit, such as first_token=2s. May be repeated."
_WAIVE = "Judge again with this waiver. May be repeated."
_STRICT = "Judge again, with or without warnings failing the run."


def report(
    run: Annotated[str, typer.Argument(help="A run folder.", show_default=False)],
    wait: Annotated[bool, _option("--wait", None, "First wait for the run to end.")] = False,
    out: Annotated[Text, _option("--out", "DIR", _OUT)] = None,
    scenario: Annotated[Text, _option("--scenario", "FILE", _SCENARIO)] = None,
    gate: Annotated[Texts, _option("--gate", "KEY=VALUE", _GATE)] = None,
    waive: Annotated[Texts, _option("--waive", "SIGNATURE=REASON", _WAIVE)] = None,
    strict: Annotated[bool | None, _option("--strict/--no-strict", None, _STRICT)] = None,
    baseline: Annotated[Text, _option("--baseline", "RUN", OPTIONS["baseline"].help)] = None,
    plugin: Annotated[Texts, PLUGIN] = None,
) -> None:
    """Rebuild report.html, junit.xml and summary.md from a run's journal.

    The run may be over, still going, or killed. Its own verdict.json is never changed.
    Exit status, as the run's would be: 0 pass, 1 fail, 2 bad usage, 3 inconclusive.
    """
    # Imported late, so that the other commands start quickly.
    from chaos.cli.new_terms import read_terms
    from chaos.cli.rebuild import rebuild

    terms = read_terms(scenario, gate or [], waive or [], strict, baseline, plugin or [])
    raise typer.Exit(rebuild(run, terms, out, wait))
