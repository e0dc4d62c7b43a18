"""The verdict in the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent

from rich.text import Text

from chaos.checks.base import Finding
from chaos.checks.growth.trend_words import overview
from chaos.checks.logged_errors import NO_LOG
from chaos.evaluate.recovery_figures import RecoveryFigures
from chaos.evaluate.verdict import Verdict
from chaos.report.progress import plain_console
from chaos.report.words import (
    STYLES,
    answer_lines,
    counted,
    excuse_lines,
    faults_active,
    label_of,
    on_replica,
    outcomes_of,
    simulator_lines,
    strength_lines,
)
from chaos.util.durations import format_duration, format_latency
from chaos.util.text import printable

_MAX_FINDINGS_SHOWN = 25


def print_verdict(
    verdict: Verdict, folder: Path, outlook: Sequence[str] = (), reports: Path | None = None
) -> None:
    """A preflight shows its `outlook` in place of the figures. `reports` defaults to `folder`."""
    console = plain_console()
    console.print()
    for line in outlook or _figures(verdict):
        console.print(printable(line))
    for finding in verdict.findings[:_MAX_FINDINGS_SHOWN]:
        console.print(_finding(finding))
    if (more := len(verdict.findings) - _MAX_FINDINGS_SHOWN) > 0:
        console.print(f"\n{more} more findings are in verdict.json.")
    title = "Preflight" if verdict.preflight else "Verdict"
    console.print(Text.assemble(f"\n{title}: ", (verdict.verdict.upper(), STYLES[verdict.verdict])))
    if verdict.verdict == "pass" and not verdict.preflight:
        for line in strength_lines(verdict.strength):
            console.print(f"  {line}")
    if verdict.verdict == "fail":
        failing = len(verdict.reasons) - len(verdict.all_doubts)
        console.print(f"  Because of {counted(failing, 'finding')} above.")
    for line in *verdict.all_doubts, *simulator_lines(verdict.simulator):
        console.print(f"  {printable(line)}")
    if (page := (reports or folder) / "report.html").is_file():
        console.print(f"Report: {printable(str(page))}")
    console.print(f"Run folder: {printable(str(folder))}")


def _figures(verdict: Verdict) -> Iterator[str]:
    totals = verdict.totals
    outcomes = outcomes_of(totals)
    yield f"Requests: {totals.requests:,} in {format_duration(verdict.load_seconds)} ({outcomes})"
    yield from excuse_lines(totals)
    for replica in verdict.replicas:
        yield f"Replica {replica.url}: {replica.verdict} ({outcomes_of(replica.totals)})"
    if totals.undelivered:
        yield f"Arrivals that found no free user: {totals.undelivered:,}"
    yield f"Chunks checked: {totals.chunks:,}"
    yield from answer_lines(verdict)
    for label, seconds in (
        ("First token", verdict.first_token_seconds),
        ("Between tokens", verdict.inter_token_seconds),
    ):
        if known := [f"{name} {format_latency(s)}" for name, s in seconds.items() if s is not None]:
            yield f"{label}: {', '.join(known)}"
    for label, counts in (("Workloads exercised", verdict.workloads), ("Faults", verdict.faults)):
        if counts:
            yield f"{label}: " + ", ".join(f"{name} {count:,}" for name, count in counts.items())
    yield f"Engine deaths: {totals.injected_deaths} injected, {totals.unplanned_deaths} unplanned"
    cancelled = totals.cancelled_errors
    remedy = f" {NO_LOG}" * any(skip.reason == NO_LOG for skip in verdict.skipped)
    yield f"CancelledErrors: {f'not observed.{remedy}' if cancelled is None else cancelled}"
    yield from verdict.continuity.lines()
    if verdict.trends:
        yield overview(verdict.trends)
    yield from _recovery(verdict.recovery)
    for skip in verdict.skipped:
        if skip.reason != NO_LOG:
            yield f"Skipped the {skip.kind} {skip.name}. {skip.reason}"


def _recovery(rows: list[RecoveryFigures]) -> Iterator[str]:
    table: list[tuple[str, ...]] = [
        ("Recovery (worst)", "fired", "detected", "next token", "excused", "harmed")
    ]
    for row in rows:
        worst = row.seconds_to_detect.worst, row.seconds_to_token.worst
        times = ("-" if seconds is None else format_duration(seconds) for seconds in worst)
        name = f"  {row.fault}{on_replica(row.replica)}"
        table.append((name, str(row.fired), *times, str(row.excused), str(row.harmed)))
    width = max(len(cells[0]) for cells in table)
    for name, *cells in table if rows else ():
        yield name.ljust(width) + "".join(cell.rjust(12) for cell in cells)


def _finding(finding: Finding) -> Text:
    label = label_of(finding)
    lines = [
        finding.summary,
        (during := faults_active(finding)) and f"Came during: {during}.",
        finding.declared.meaning,
        finding.advice,
        finding.allowance,
        finding.waiver_reason and f"Waived: {finding.waiver_reason}",
    ]
    body = "".join(f"\n{indent(printable(line), '  ')}" for line in lines if line)
    heading = f" {printable(finding.signature + on_replica(finding.replica))} (x{finding.count:,})"
    return Text.assemble("\n", (label.upper(), STYLES[label]), heading, body)
