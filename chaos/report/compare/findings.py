"""What became of each finding."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePath
from typing import Literal, get_args

from msgspec import Struct

from chaos.checks.base import Finding
from chaos.checks.regressions import FEATURE_LOST, WORKLOAD_LOST, lost_features
from chaos.core.findings import signature_of
from chaos.evaluate.causes import group_by_cause
from chaos.evaluate.labels import has_another_cause
from chaos.evaluate.policy import AS_OFTEN, is_waived
from chaos.evaluate.rates import (
    Estimate,
    chances_to_rule_out,
    difference,
    has_jumped,
    rate_over_blocks,
)
from chaos.report.compare.change import direction_of
from chaos.report.compare.figures import slope_of, steepest_trends
from chaos.report.compare.side import REQUESTS, Side, TotalKey
from chaos.report.words import counted, label_of
from chaos.scenario import Waiver
from chaos.util.durations import format_duration

FindingStatus = Literal[
    "new", "more often", "steeper", "as before", "less often", "less steep", "not seen", "fixed"
]
_ORDER: tuple[FindingStatus, ...] = get_args(FindingStatus)
_TOO_FEW = "It showed too seldom or too unevenly to be sure. Longer runs would settle it."
_ONE_ANSWER = "That rests on one request, so try it by hand."
_WAS_A_WARNING = "In the old run it was only a warning."
_ANOTHER_CAUSE = "In the old run it was a known defect, and here it also has another cause."


class FindingChange(Struct):
    signature: str
    status: FindingStatus
    label: str
    summary: str
    old_count: int
    new_count: int
    remark: str = ""
    regression: bool = False
    # It would be a regression, but the old run may have had it too, or as often.
    undecided: bool = False
    # It showed more often than chance explains, even if the old server has it now and then.
    has_risen: bool = False
    # The title of its cause, and the id if that is a known defect.
    cause: str = ""
    known: str | None = None
    # What the old server could do and the new one can't. It has no counts.
    lost: Literal["workload", "feature"] | None = None

    @property
    def is_open(self) -> bool:
        return self.regression or self.undecided

    def is_covered_by(self, waiver: Waiver) -> bool:
        return waiver.signature == self.known or is_waived(self.signature, [waiver])


def finding_changes(
    old: Side, new: Side, strict: bool, waivers: Sequence[Waiver]
) -> list[FindingChange]:
    """`waivers` come on top of the new run's own, which its findings already show."""
    changes = [*_lost_workloads(old, new), *_lost_features(old, new), *_each(old, new, strict)]
    own = new.started.scenario.waivers
    for change in changes:
        if any(map(change.is_covered_by, [*own, *waivers] if change.lost else waivers)):
            change.label, change.regression, change.undecided = "waived", False, False
    return sorted(
        changes,
        key=lambda change: (
            not change.regression,
            not change.undecided,
            _ORDER.index(change.status),
        ),
    )


def _lost_workloads(old: Side, new: Side) -> Iterator[FindingChange]:
    for name, now in new.lost_workloads.items():
        if old.verdict.workloads.get(name) and name not in old.lost_workloads:
            signature = signature_of(WORKLOAD_LOST.name, [name])
            summary = f"The workload {name} did its job in the old run, and {now}"
            change = FindingChange(signature, "new", "error", summary, 0, 1, lost="workload")
            change.cause, change.regression = f"The workload {name} no longer does its job.", True
            yield change


def _lost_features(old: Side, new: Side) -> Iterator[FindingChange]:
    each = (lost for trials in new.trials for lost in lost_features(old.verdict.features, trials))
    for lost in {lost.name: lost for lost in each}.values():
        signature = signature_of(FEATURE_LOST.name, [lost.name])
        change = FindingChange(signature, "new", "error", lost.summary, 0, 1, lost="feature")
        change.cause = lost.title
        change.regression, change.undecided = lost.is_certain, not lost.is_certain
        change.remark = "" if lost.is_certain else _ONE_ANSWER
        yield change


def _each(old: Side, new: Side, strict: bool) -> Iterator[FindingChange]:
    # Replicas are pooled, since their URLs may differ from run to run. The worst speaks for all.
    (before, old_counts), (after, new_counts) = _by_signature(old), _by_signature(new)
    groups = group_by_cause((before | after).values())
    for title, finding in ((group.title, one) for group in groups for one in group.findings):
        signature = finding.signature
        counts = old_counts[signature], new_counts[signature]
        change = FindingChange(signature, "as before", label_of(finding), finding.summary, *counts)
        change.cause, change.known = title, finding.known
        if signature not in after:
            change.status, change.remark = _whether_fixed(finding, old, new)
            yield change
            continue
        trend = "same" if finding.declared.is_trend else _trend_of(finding, old, new)
        is_error = finding.severity == "error" or strict or new.started.strict
        doubt = None
        if signature not in before:
            change.status, doubt = "new", _why_not_ruled_out(finding, old, new)
        elif has_another_cause(finding, before[signature].known):
            change.status, doubt = "new", _ANOTHER_CAUSE
        elif _is_graver(finding, before[signature]) and trend != "worse":
            change.status, doubt = "new", _WAS_A_WARNING
        elif trend in ("worse", "better"):
            change.status = "more often" if trend == "worse" else "less often"
        elif finding.declared.is_trend:
            # Whether that is a regression is for the row of its slope to say.
            change.status = _slope_status(signature, old, new)
        change.has_risen = trend == "worse" or _has_jumped(finding, old, new, counts)
        if change.has_risen and change.status == "as before":
            change.status, doubt = "more often", _TOO_FEW
        change.remark = doubt or ""
        is_new = change.status == "new" and is_error and not finding.allowance
        has_grown = change.has_risen and (is_error or bool(finding.allowance))
        if not finding.waived and (is_new or has_grown):
            change.regression, change.undecided = doubt is None, doubt is not None
        yield change


def _is_graver(finding: Finding, before: Finding) -> bool:
    is_graver = (before.severity, finding.severity) == ("warning", "error")
    return is_graver and not finding.declared.is_trend


def _by_signature(side: Side) -> tuple[dict[str, Finding], Counter[str]]:
    worst: dict[str, Finding] = {}
    counts: Counter[str] = Counter()
    # What a run lost since its own baseline says nothing about these two.
    since_a_baseline = WORKLOAD_LOST, FEATURE_LOST
    for finding in (f for f in side.verdict.findings if f.declared not in since_a_baseline):
        worst.setdefault(finding.signature, finding)
        counts[finding.signature] += finding.count
    return worst, counts


def _fault_of(finding: Finding, side: Side) -> str | None:
    """The fault that it is about, whose firings are then its chances."""
    return finding.fault if side.verdict.faults.get(finding.fault or "") else None


def _chances(finding: Finding, side: Side) -> TotalKey:
    fault = _fault_of(finding, side)
    return ("fired", fault) if fault else REQUESTS


def _trend_of(finding: Finding, old: Side, new: Side) -> str:
    blocks = (
        side.blocks(("finding", finding.signature), _chances(finding, new)) for side in (old, new)
    )
    return _direction(*map(rate_over_blocks, blocks))


def _slopes(signature: str, *sides: Side) -> Iterator[Estimate | None]:
    return (slope_of(steepest_trends(side).get(signature), side) for side in sides)


def _slope_status(signature: str, old: Side, new: Side) -> FindingStatus:
    statuses: dict[str, FindingStatus] = {"worse": "steeper", "better": "less steep"}
    return statuses.get(_direction(*_slopes(signature, old, new)), "as before")


def _direction(before: Estimate | None, after: Estimate | None) -> str:
    if before is None or after is None:
        return "unknown"
    return direction_of(difference(before, after), (AS_OFTEN - 1) * min(before.value, after.value))


def _occasions(finding: Finding, side: Side) -> int:
    """How many separate times it showed. A burst of 500 failures is no rate of 500 a run."""
    rises = side.rises(("finding", finding.signature))
    fault = _fault_of(finding, side)
    if fault and ("begun", fault) in side.readings[-1]:
        pairs = zip(rises, side.readings[1:], strict=True)
        return len({reading.get(("begun", fault)) for rise, reading in pairs if rise > 0})
    pairs_of_rises = zip(rises, side.rises(_chances(finding, side)), strict=True)
    shown = [rise > 0 for rise, chances in pairs_of_rises if rise or chances]
    if sum(shown) > 1 and 2 * sum(shown) >= len(shown):
        return round(sum(rises))
    return sum(is_shown for is_shown, _ in groupby(shown))


def _has_jumped(finding: Finding, old: Side, new: Side, counts: tuple[int, int]) -> bool:
    had, has = (side.readings[-1].get(_chances(finding, new), 0) for side in (old, new))
    measures = [(_occasions(finding, old), _occasions(finding, new))]
    if not _fault_of(finding, new):
        # A burst proves no rate, but a large one is not "as before" either.
        measures.append(counts)
    has_risen = any(has_jumped(before, had, now, has) for before, now in measures)
    return has_risen and not finding.declared.is_trend


def _why_not_ruled_out(finding: Finding, old: Side, new: Side) -> str | None:
    """None if the old run shows that its server did not have this finding."""
    signature = finding.signature
    if finding.declared.is_trend:
        (slope,) = _slopes(signature, old)
        if slope is None:
            return "The old run has no trend of this figure. Repeat it, for as long as the new."
        if steepest_trends(old)[signature].shape != "growing":
            return None
    if reason := _why_it_could_not_show(finding, new, old, "old"):
        return reason
    if not finding.declared.is_trend and (more := _more_needed(finding, new, old)):
        return f"The old run was too short to rule it out. That takes {more}."
    return None


def _whether_fixed(finding: Finding, old: Side, new: Side) -> tuple[FindingStatus, str]:
    signature = finding.signature
    if reason := _why_it_could_not_show(finding, old, new, "new"):
        return "not seen", reason
    if finding.declared.is_trend:
        before, after = _slopes(signature, old, new)
        if before and after and after.high < before.low:
            return "fixed", ""
        return "not seen", "The new run's trend does not rule out the old slope. Run for longer."
    if more := _more_needed(finding, old, new):
        return "not seen", f"Ruling out the old rate takes {more}."
    return "fixed", ""


def _more_needed(finding: Finding, having: Side, lacking: Side) -> str | None:
    """None once the chances without it have ruled out its rate."""
    chances = _chances(finding, having)
    had, clean = (round(side.readings[-1].get(chances, 0)) for side in (having, lacking))
    if (needed := chances_to_rule_out(max(1, _occasions(finding, having)), had) - clean) <= 0:
        return None
    if fault := _fault_of(finding, having):
        return f"{counted(needed, 'more firing')} of {fault}"
    more, done = counted(needed, "more request"), lacking.verdict.strength.requests
    if done:
        more += f" (about {format_duration(needed * lacking.verdict.load_seconds / done)})"
    return more


def _why_it_could_not_show(finding: Finding, having: Side, lacking: Side, which: str) -> str | None:
    """`which` is "old" or "new", for the run that lacks the finding."""
    had, has = having.started.scenario, lacking.started.scenario
    for skip in lacking.verdict.skipped:
        if (skip.kind, skip.name) == ("check", finding.check):
            return f"The {which} run skipped its check. {skip.reason}"
    if finding.declared.is_gate_limit and had.gate != has.gate:
        return f"The {which} run had another gate."
    plugins = {PurePath(file).name for file in has.plugins}
    worked = [name for name, count in having.verdict.workloads.items() if count]
    missing = [name for name in worked if name not in lacking.verdict.workloads]
    missing += [PurePath(file).name for file in had.plugins if PurePath(file).name not in plugins]
    if not {*finding.declared.needs} & {*lacking.verdict.observed}:
        missing += [need for need in finding.declared.needs if need in having.verdict.observed]
    return f"The {which} run went without {', '.join(missing)}." if missing else None
