"""The verdict in the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent

from rich.text import Text

from chaos.checks.base import Finding
from chaos.checks.growth.trend_words import overview
from chaos.checks.logged_errors import NO_LOG
from chaos.evaluate.causes import FindingGroup, group_by_cause
from chaos.evaluate.recovery_figures import RecoveryFigures
from chaos.evaluate.verdict import Verdict
from chaos.report.integrity import integrity_lines
from chaos.report.progress import plain_console
from chaos.report.words import (
    OUTCOME_MEANINGS,
    STYLES,
    answer_lines,
    cache_lines,
    counted,
    excuse_lines,
    faults_active,
    known_line,
    label_of,
    on_replica,
    one_line,
    outcomes_of,
    simulator_lines,
    skip_lines,
    strength_lines,
    waiver_hint,
    why_it_fails,
)
from chaos.util.durations import format_duration, format_latency
from chaos.util.text import printable, shorten

_MAX_CAUSES, _MAX_FINDINGS_OF_A_CAUSE, _MAX_REASONS = 25, 5, 5
_MAX_FINDINGS_OF_A_REASON = 2


def print_verdict(
    verdict: Verdict, folder: Path, outlook: Sequence[str] = (), reports: Path | None = None
) -> None:
    """A preflight shows its `outlook` in place of the figures. `reports` defaults to `folder`."""
    console = plain_console()
    console.print()
    for line in outlook or _figures(verdict):
        console.print(printable(line))
    groups = group_by_cause(verdict.findings)
    failing = [group for group in groups if group.worst.fails(verdict.strict)]
    others = [group for group in groups if group not in failing[:_MAX_REASONS]]
    for group in others[:_MAX_CAUSES]:
        console.print(_cause(group))
    if (more := len(others) - _MAX_CAUSES) > 0:
        console.print(f"\nverdict.json has {counted(more, 'more cause')}.")
    doubts = [f"  {printable(doubt)}" for doubt in verdict.all_doubts]
    # Most follow from the failure, and would push its cause off the screen.
    if failing and doubts:
        console.print("\nThe run also left doubts:", *doubts, sep="\n")
    title = "Preflight" if verdict.preflight else "Verdict"
    console.print(Text.assemble(f"\n{title}: ", (verdict.verdict.upper(), STYLES[verdict.verdict])))
    if verdict.verdict == "pass" and not verdict.preflight:
        for line in strength_lines(verdict.strength):
            console.print(f"  {line}")
    if failing:
        for line in _reasons(failing, folder):
            console.print(indent(printable(line), "  "))
    else:
        for line in doubts:
            console.print(line)
    for line in simulator_lines(verdict.simulator):
        console.print(f"  {printable(line)}")
    if (page := (reports or folder) / "report.html").is_file():
        console.print(f"Report: {printable(str(page))}")
    console.print(f"Run folder: {printable(str(folder))}")


def _reasons(failing: list[FindingGroup], folder: Path) -> Iterator[str]:
    """They come last, which is what a terminal still shows, and only there."""
    yield why_it_fails(failing)
    for number, group in enumerate(failing[:_MAX_REASONS], 1):
        yield f"{number}. {group.title}" + (f" [{group.known.id}]" if group.known else "")
        if not group.known and group.worst.summary != group.title:
            yield f"   Seen: {shorten(one_line(group.worst.summary), 200)}"
        if group.next_step:
            yield f"   Next: {group.next_step}"
        for line in _findings(group, _MAX_FINDINGS_OF_A_REASON):
            yield f"   {line}"
        if not group.known and group.worst.bundle:
            yield f"   Bundle: {folder / group.worst.bundle}"
    if (more := len(failing) - _MAX_REASONS) > 0:
        yield f"And {more:,} more, above."
    if any(group.worst.bundle and not group.known for group in failing[:_MAX_REASONS]):
        yield "To shrink or replay a bundle, copy its command from the report."
    if hint := waiver_hint(failing):
        yield hint


def _figures(verdict: Verdict) -> Iterator[str]:
    totals = verdict.totals
    lasted, down = format_duration(verdict.load_seconds), verdict.down_seconds
    downtime = f"; the server was down for {format_duration(down)}" if down else ""
    yield f"Requests: {totals.requests:,} in {lasted} of load{downtime}"
    for outcome, meaning in OUTCOME_MEANINGS.items():
        if (count := getattr(totals, outcome)) or outcome == "failed":
            yield f"  {count:>{len(f'{totals.requests:,}')},} {outcome}: {meaning}"
    yield from excuse_lines(totals)
    for replica in verdict.replicas:
        share = outcomes_of(replica.totals)
        if replica.routed is not None:
            share = f"{counted(replica.routed, 'request')} answered for the router"
        yield f"{replica.title}: {replica.verdict} ({share})"
    if totals.undelivered:
        yield f"Arrivals that found no free user: {totals.undelivered:,}"
    yield f"Chunks checked: {totals.chunks:,}"
    yield from answer_lines(verdict)
    yield from integrity_lines(verdict)
    yield from cache_lines(verdict)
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
    yield from skip_lines("Skipped", (skip for skip in verdict.skipped if skip.reason != NO_LOG))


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


def _cause(group: FindingGroup) -> Text:
    label, summary = label_of(group.worst), group.worst.summary
    lines = [
        group.known and f"Known defect: {known_line(group)}",
        group.meaning,
        summary != group.title and f"Seen: {summary}",
        group.next_step and f"Next: {group.next_step}",
        *dict.fromkeys(finding.allowance for finding in group.findings),
        *dict.fromkeys(f"Waived: {f.waiver_reason}" for f in group.findings if f.waived),
        *_findings(group, _MAX_FINDINGS_OF_A_CAUSE),
    ]
    body = "".join(f"\n{indent(printable(line), '  ')}" for line in lines if line)
    return Text.assemble("\n", (label.upper(), STYLES[label]), f" {one_line(group.title)}", body)


def _findings(group: FindingGroup, most: int) -> Iterator[str]:
    yield from map(_finding, group.findings[:most])
    if (more := len(group.findings) - most) > 0:
        yield f"- and {counted(more, 'more finding')}"


def _finding(finding: Finding) -> str:
    name, during = finding.signature + on_replica(finding.replica), faults_active(finding)
    line = f"- {label_of(finding).upper()} {name} (x{finding.count:,})"
    return f"{line}, during {during}" if during else line
