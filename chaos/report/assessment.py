"""A run's causes and the reasons for its verdict, for Locust's web UI."""

from collections.abc import Iterable

from chaos.checks.base import Finding
from chaos.core.run_view import Assessment, CauseRow
from chaos.evaluate.causes import FindingGroup, group_by_cause
from chaos.evaluate.verdict import Verdict
from chaos.report.words import (
    clipped,
    counted,
    label_of,
    simulator_lines,
    why_it_fails,
    why_this_verdict,
)

_MAX_CAUSES, _MAX_REASONS, _LONGEST_TEXT = 25, 10, 400


def assess_so_far(findings: Iterable[Finding], strict: bool) -> Assessment:
    groups = group_by_cause(findings)
    failing = [group for group in groups if group.worst.fails(strict)]
    headline = why_it_fails(failing) if failing else "No finding fails this run so far."
    return _assessment(None, [headline], groups, strict)


def assess(verdict: Verdict) -> Assessment:
    groups = group_by_cause(verdict.findings)
    headline, *backing = why_this_verdict(verdict, groups)
    reasons = [headline, *verdict.all_doubts, *backing, *simulator_lines(verdict.simulator)]
    return _assessment(verdict.verdict, reasons, groups, verdict.strict)


def _assessment(
    verdict: str | None, reasons: list[str], groups: list[FindingGroup], strict: bool
) -> Assessment:
    shown = [clipped(reason, 2 * _LONGEST_TEXT) for reason in reasons[:_MAX_REASONS]]
    for noun, more in ("remark", len(reasons) - len(shown)), ("cause", len(groups) - _MAX_CAUSES):
        if more > 0:
            shown.append(f"The report has {counted(more, f'more {noun}')}.")
    rows = [_row(group, strict) for group in groups[:_MAX_CAUSES]]
    return Assessment(verdict, shown, rows, sum(group.worst.fails(strict) for group in groups))


def _row(group: FindingGroup, strict: bool) -> CauseRow:
    worst = group.worst
    return CauseRow(
        clipped(group.title, _LONGEST_TEXT),
        label_of(worst),
        worst.fails(strict),
        sum(finding.count for finding in group.findings),
        group.known.id if group.known else None,
        "" if worst.summary == group.title else clipped(worst.summary, _LONGEST_TEXT),
        clipped(group.meaning, _LONGEST_TEXT),
        clipped(group.next_step, _LONGEST_TEXT),
    )
