"""The one page that ends an upgrade."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from chaos.evaluate.causes import group_by_cause
from chaos.evaluate.verdict import Verdict
from chaos.report.answer_page import AnswerPage, Bullet
from chaos.report.compare.change import Change
from chaos.report.compare.comparison import RESULTS, Comparison
from chaos.report.compare.findings import FindingChange
from chaos.report.compare.terminal import figure_row, sensitivity_lines, unsettled_speed_lines
from chaos.report.words import counted, simulator_lines, skip_lines
from chaos.upgrade.second_pair import SecondPair
from chaos.util.durations import format_duration

_ANSWERS = {"no regression": "SAFE", "regression": "NOT SAFE", "inconclusive": "UNDECIDED"}
_MAX_FINDINGS_OF_A_CAUSE = 3
_UNLIKE = "The builds ran other workloads. Name those that both can run."
_NOISY = "That may be noise. Longer soaks would tell."


def page_of(
    comparison: Comparison, old: Verdict, new: Verdict, second: SecondPair | None
) -> AnswerPage:
    def causes(is_wanted: Callable[[FindingChange], bool], in_full: bool = True) -> list[Bullet]:
        chosen = list(filter(is_wanted, rest))
        rest[:] = [change for change in rest if not is_wanted(change)]
        return list(_causes(chosen, soaks, in_full))

    def figures(is_wanted: Callable[[Change], bool]) -> list[Bullet]:
        return list(map(_figure, filter(is_wanted, comparison.changes)))

    rest = list(comparison.findings)
    soaks = {comparison.new.run: new}
    if second:
        soaks[second.comparison.new.run] = second.new_verdict
    doubts = list(map(Bullet, comparison.doubts))
    if comparison.result == "inconclusive":
        doubts += map(Bullet, unsettled_speed_lines(comparison))
    suspects = figures(lambda one: one.suspect)
    sections = {
        "Regressions": causes(lambda one: one.regression) + figures(lambda one: one.regression),
        "Undecided": causes(lambda one: one.undecided) + suspects + doubts,
        "New, but only a warning or waived": causes(lambda one: one.status == "new"),
        "Fixed": causes(lambda one: one.status == "fixed"),
        "Better": figures(lambda one: one.direction == "better" and not one.is_provisional),
        "Not seen again, but not shown to be fixed": causes(lambda one: one.status == "not seen"),
        "In both builds": causes(lambda _: True, in_full=False),
        "Not covered": list(map(Bullet, _not_covered(comparison, old, new))),
        "The soaks": list(map(Bullet, _runs(comparison, second))),
    }
    result, why = comparison.result, list(_why(comparison, sections))
    return AnswerPage("upgrade", _ANSWERS[result], RESULTS[result], why, sections)


def _why(comparison: Comparison, sections: dict[str, list[Bullet]]) -> Iterator[str]:
    if comparison.result == "regression":
        yield f"The new build has {counted(len(sections['Regressions']), 'regression')}."
    elif comparison.result == "inconclusive":
        yield "The soaks do not settle whether the new build is worse. See Undecided."
    else:
        yield "Nothing was found to be worse in the new build than in the old."
        yield from sensitivity_lines(comparison)
    shared = (one for one in comparison.findings if one.status not in ("new", "fixed", "not seen"))
    if errors := {change.cause for change in shared if change.label == "error"}:
        yield f"Both builds have errors in common, which have {counted(len(errors), 'cause')}."


def _causes(
    changes: list[FindingChange], soaks: dict[str, Verdict], in_full: bool
) -> Iterator[Bullet]:
    """`soaks` are the new build's, by folder."""
    by_cause: dict[tuple[str, str | None], list[FindingChange]] = {}
    for change in changes:
        by_cause.setdefault((change.cause, change.known), []).append(change)
    for (title, known), own in by_cause.items():
        details = []
        for change in own[:_MAX_FINDINGS_OF_A_CAUSE]:
            counts = f"{change.old_count:,} before, {change.new_count:,} now"
            if change.lost:
                details.append(f"{change.summary} {change.remark}".strip())
            elif in_full or change.remark or change.status != "as before":
                details.append(f"{change.signature} ({counts}). {change.remark}".strip())
        if (more := len(own) - _MAX_FINDINGS_OF_A_CAUSE) > 0 and in_full:
            details.append(f"upgrade.json lists {counted(more, 'more finding')}.")
        if own[0].is_open and own[0].lost:
            details.append(f"Next: Check the flags and release notes, or waive {own[0].signature}.")
        elif own[0].is_open:
            details = [f"Seen: {own[0].summary}", *details]
            details += _next_steps(own[0], soaks)
        known_as = f" [known defect {known}]" if known else ""
        yield Bullet(f"{own[0].label.upper()} {title}{known_as}", tuple(details))


def _figure(change: Change) -> Bullet:
    name, was, now, *_ = figure_row(change)
    remark = change.remark
    if change.suspect and not remark:
        remark = _UNLIKE if change.is_provisional else _NOISY
    return Bullet(f"{name}: {was} before, {now} now. {remark}".strip())


def _next_steps(change: FindingChange, soaks: dict[str, Verdict]) -> Iterator[str]:
    for folder, soak in soaks.items():
        for group in group_by_cause(f for f in soak.findings if f.signature == change.signature):
            if group.next_step:
                yield f"Next: {group.next_step}"
            if group.worst.bundle:
                yield f"Bundle: {shlex.quote(str(Path(folder, group.worst.bundle)))}"
            return


def _not_covered(comparison: Comparison, old: Verdict, new: Verdict) -> Iterator[str]:
    yield from simulator_lines(new.simulator)
    if comparison.result != "no regression":
        yield from sensitivity_lines(comparison)
    yield from (f"The new build's soak: {line}" for line in new.continuity.lines())
    yield from skip_lines("Skipped", new.skipped)
    skipped = {(skip.kind, skip.name) for skip in new.skipped}
    only_old = (one for one in old.skipped if (one.kind, one.name) not in skipped)
    yield from skip_lines("Only the old build's soak skipped", only_old)
    yield from (warning for warning in comparison.warnings if warning not in comparison.doubts)


def _runs(comparison: Comparison, second: SecondPair | None) -> Iterator[str]:
    runs = {"Old": comparison.old, "New": comparison.new}
    if second:
        runs |= {"New again": second.comparison.new, "Old again": second.comparison.old}
    for name, run in runs.items():
        load = f"{counted(run.requests, 'request')} in {format_duration(run.load_seconds)}"
        version = f"vLLM {run.server_version}, " if run.server_version else ""
        yield f"{name}: {version}{load}, verdict {run.verdict}: {run.run}/report.html"
    if second and comparison.unshared_workloads:
        names = ", ".join(comparison.unshared_workloads)
        yield f"The second pair ran without {names}."
    if second and not second.is_whole:
        yield "The second pair was shorter or interrupted, so it could not clear a loss of speed."
