"""A comparison in the terminal."""

from collections.abc import Iterator
from math import isfinite

from rich.text import Text

from chaos.checks.growth.trend_words import amount
from chaos.checks.growth.trends import Unit
from chaos.report.compare.change import Change
from chaos.report.compare.comparison import RESULTS, Comparison, is_speed_unsettled
from chaos.report.compare.findings import FindingChange
from chaos.report.compare.speed import HEADLINES
from chaos.report.progress import plain_console
from chaos.report.words import STYLES, clipped, counted, one_line, simulator_name
from chaos.util.durations import format_duration

_MAX_FINDINGS_SHOWN, _MAX_REASONS = 40, 5


def print_comparison(comparison: Comparison) -> None:
    console, result = plain_console(), comparison.result
    console.print(Text.assemble("Result: ", (result.upper(), STYLES[RESULTS[result]])))
    for line in *_reasons(comparison), *sensitivity_lines(comparison):
        console.print(f"  {clipped(one_line(line), 500)}")
    console.print()
    for label, run in ("Old", comparison.old), ("New", comparison.new):
        server = (
            f"{run.model} on vLLM {run.server_version or 'unknown'}" if run.model else "no load"
        )
        server += f" (the {simulator_name(run.simulator)})" if run.simulator else ""
        load = f"{counted(run.requests, 'request')} in {format_duration(run.load_seconds)}"
        console.print(one_line(f"{label}: {run.run} ({run.verdict}), {server}, {load}"))
    for warning in comparison.warnings:
        console.print(Text.assemble(("Warning: ", STYLES["warning"]), one_line(warning)))
    console.print()
    for title, changes in _by_cause(comparison.findings[:_MAX_FINDINGS_SHOWN]).items():
        console.print(clipped(one_line(title), 500))
        for change in changes:
            console.print(_finding(change))
    if (more := len(comparison.findings) - _MAX_FINDINGS_SHOWN) > 0:
        console.print(f"--json lists {counted(more, 'more finding')}.")
    console.print("" if comparison.findings else "Neither run has a finding.\n")
    rows = [("", "old", "new", "change (99% interval)", ""), *map(figure_row, comparison.changes)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures, word in rows:
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), ""]
        console.print(Text.assemble("  ".join(cells), (word, STYLES["fail"] * word.isupper())))


def _by_cause(changes: list[FindingChange]) -> dict[str, list[FindingChange]]:
    causes: dict[str, list[FindingChange]] = {}
    for change in changes:
        known = f" [known defect {change.known}]" if change.known else ""
        causes.setdefault(change.cause + known, []).append(change)
    return causes


def _reasons(comparison: Comparison) -> Iterator[str]:
    findings, changes = comparison.findings, comparison.changes
    causes = _by_cause([change for change in findings if change.regression])
    worse = [f"{own[0].status.capitalize()}: {title}" for title, own in causes.items()]
    worse += [f"Worse: {change.name}." for change in changes if change.regression]
    yield from worse[:_MAX_REASONS]
    if (more := len(worse) - _MAX_REASONS) > 0:
        yield f"And {more:,} more."
    yield from (unsettled := list(unsettled_speed_lines(comparison)))
    if comparison.result != "inconclusive":
        return
    undecided = [change for change in findings if change.undecided]
    if new := sum(change.status == "new" for change in undecided):
        yield f"The old run does not rule out {counted(new, 'new finding')}."
    if risen := len(undecided) - new:
        yield f"{counted(risen, 'known error')} may have become more frequent."
    if suspects := sum(change.suspect for change in changes):
        why = "are too short or too noisy"
        if comparison.unshared_workloads:
            why = "differ too much in their workloads"
        yield (
            f"{counted(suspects, 'figure')} worsened by more than the tolerance, but the runs "
            f"{why} to be sure."
        )
    if not (undecided or suspects or unsettled):
        yield "One of the runs showed too little. The warnings below say why."


def unsettled_speed_lines(comparison: Comparison) -> Iterator[str]:
    if is_speed_unsettled(comparison.changes):
        yield (
            f"Speed is not judged, since only one server ran "
            f"{', '.join(comparison.unshared_workloads)}. Run both with the --workloads that "
            "both can run."
        )


def sensitivity_lines(comparison: Comparison) -> Iterator[str]:
    if one_in := comparison.new.shows_one_in:
        yield (
            f"The new run would show a defect that strikes 1 request in {one_in:,}, "
            "at 95% confidence. It may miss a rarer one."
        )
    shares = {
        HEADLINES[change.name]: change.detectable / change.old
        for change in comparison.changes
        if change.detectable and change.old and change.name in HEADLINES
    }
    if shares:
        seen = ", ".join(f"{share:.0%} in {name}" for name, share in shares.items())
        measured = (HEADLINES.get(one.name) for one in comparison.changes if one.old or one.new)
        blind = " or ".join(name for name in dict.fromkeys(measured) if name and name not in shares)
        but = f" It could not have detected any in {blind}." if blind else ""
        yield f"It could have detected a worsening of about {seen}.{but}"
    else:
        yield "It could not have detected a change in throughput or latency."
    yield str(comparison.logprobs)


def _finding(change: FindingChange) -> Text:
    style = STYLES["fail"] if change.regression else STYLES["pass"] * (change.status == "fixed")
    counts = "" if change.lost else f" (x{change.old_count:,} before, x{change.new_count:,} now)"
    heading = f" {change.label} {one_line(change.signature)}{counts}"
    heading += ": a regression" * change.regression
    lines = (
        f"\n    {clipped(one_line(line), 500)}" for line in (change.summary, change.remark) if line
    )
    return Text.assemble("  ", (change.status.upper(), style), heading, *lines)


def figure_row(change: Change) -> tuple[str, str, str, str, str]:
    old, new = ("-" if v is None else _figure(v, change.unit) for v in (change.old, change.new))
    shown = "-"
    if change.difference:
        value, low, high = (_figure(end, change.unit, signed=True) for end in change.difference)
        shown = value if low == high == "?" else f"{value} ({low} to {high})"
    return one_line(change.name), old, new, shown, _judgement(change)


def _judgement(change: Change) -> str:
    if change.regression:
        return "REGRESSION"
    if change.difference is None:
        return "not measured"
    if change.suspect:
        return "may be worse"
    if change.direction == "same":
        _, low, high = change.difference
        is_real, is_small = low > 0 or high < 0, max(-low, high) <= change.tolerated
        return "within tolerance" if is_real and is_small else "no clear change"
    return "too little data" if change.direction == "unknown" else change.direction


def _figure(value: float, unit: Unit, signed: bool = False) -> str:
    if not isfinite(value):
        return "?"
    value = round(value, 7) + 0.0
    text = f"{amount(value, 'count')} s" if unit == "seconds" and abs(value) >= 1 else None
    return "+" * (signed and value > 0) + (text or amount(value, unit))
