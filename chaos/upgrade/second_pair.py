"""What a second pair of soaks changes about a comparison.

Of a comparison's many tests, one fails by chance now and then, but not twice. What is worse in one
pair is cleared only by the comparisons across the pairs, since either soak of a pair can be the
odd one. The second pair has only the workloads that both builds can run.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from chaos.checks.regressions import WORKLOAD_LOST
from chaos.core.findings import signature_of
from chaos.evaluate.verdict import Verdict
from chaos.report.compare.change import Change
from chaos.report.compare.comparison import Comparison
from chaos.report.compare.findings import FindingChange
from chaos.upgrade.evidence import Evidence, note_shared

_ONLY_FIRST = "A second pair of soaks did not show it, but could not rule it out."
_ONLY_SECOND = "It was worse only in the second pair of soaks."
_BOTH = "Both pairs of soaks point to it, but not surely. Longer soaks would tell."
_NOT_MEASURED = "A second pair of soaks could not measure it."
_UNLIKE = "Another mix of workloads may explain it. Name the --workloads that both builds can run."
_NO_WORSE = ("as before", "less often", "less steep")


class SecondPair(NamedTuple):
    comparison: Comparison
    first_old_to_second_new: Comparison
    second_old_to_first_new: Comparison
    # Neither shorter than the first pair, nor interrupted.
    is_whole: bool
    new_verdict: Verdict


def needs_repeat(comparison: Comparison, evidence: Mapping[str, Evidence]) -> bool:
    """Whether the answer rests on one pair of soaks, or on a workload that only one had."""
    unshared = comparison.unshared_workloads
    certain = {signature_of(WORKLOAD_LOST.name, [name]) for name in unshared}
    certain |= {signature for signature, found in evidence.items() if found.is_confirmed}
    worse = [change for change in comparison.findings if change.regression]
    if any(change.signature in certain or change.lost == "feature" for change in worse):
        return False
    return bool(worse or unshared) or any(
        one.regression or (one.suspect and one.is_timed) for one in comparison.changes
    )


def weigh_repeat(comparison: Comparison, pair: SecondPair, replays: Mapping[str, Evidence]) -> None:
    """Changes `comparison`."""
    again = pair.comparison
    each = comparison, again, pair.second_old_to_first_new, pair.first_old_to_second_new
    tables = [{change.signature: change for change in one.findings} for one in each]
    weighed = []
    for signature in tables[0] | tables[1]:
        rows = _Rows(*(table.get(signature) for table in tables))
        is_shared = signature in replays and replays[signature].is_shared
        weighed.append(_weigh_finding(rows, is_shared, comparison.unshared_workloads))
    comparison.findings = [change for change in weighed if change]
    _weigh_figures(comparison, pair)
    comparison.doubts += [f"In the second pair: {doubt}" for doubt in again.doubts]
    if again.logprobs.differing and not comparison.logprobs.differing:
        comparison.logprobs = again.logprobs


def weigh_failed_repeat(comparison: Comparison, why: str) -> None:
    """Changes `comparison`. One pair is too little to blame a build for its speed."""
    comparison.changes = [
        _in_doubt(change, _NOT_MEASURED) if change.regression and change.is_timed else change
        for change in comparison.changes
    ]
    comparison.doubts.append(f"The soaks could not be repeated. {why}")


class _Rows(NamedTuple):
    """One finding in each comparison that has it."""

    first: FindingChange | None
    second: FindingChange | None
    # That soak of the new build, against the old build's soak in the other pair.
    first_crossed: FindingChange | None
    second_crossed: FindingChange | None


def _weigh_finding(rows: _Rows, is_shared: bool, unshared: list[str]) -> FindingChange | None:
    """`is_shared` if a replay showed it on the build whose first soak lacked it."""
    first, second = rows.first, rows.second
    if first and second and first.is_open and second.is_open:
        first.status = second.status if second.old_count else first.status
        if second.regression and unshared:
            first.regression, first.undecided = True, False
        return _with_remark(first, "A second pair of soaks showed it again.", _counts(second))
    if first and first.is_open:
        worse, crossed = first, rows.first_crossed
        remark = _counts(second) if second else "A second pair of soaks did not show it."
    elif second and second.is_open:
        worse, crossed = second, rows.second_crossed
        remark = _counts(first, "first") if first else ""
    else:
        if first and second and second.new_count and not first.new_count:
            note_shared(first, _counts(second))
        return first
    old_has_it = (is_shared and not worse.old_count) or (crossed and crossed.status in _NO_WORSE)
    if old_has_it and not any(row and row.has_risen for row in rows):
        note_shared(worse, f"The old build has it too. {remark}".strip())
        return worse
    # A rare defect need not show twice, so one good soak does not clear the build.
    worse.regression, worse.undecided = False, True
    if worse is second:
        return _with_remark(worse, _ONLY_SECOND, remark)
    advice = f"If you will not use {', '.join(unshared)}, leave that out." if unshared else ""
    return _with_remark(worse, remark, advice)


def _counts(change: FindingChange, which: str = "second") -> str:
    if change.lost:
        return ""
    return f"The {which} pair had {change.old_count:,} before, {change.new_count:,} now."


def _weigh_figures(comparison: Comparison, pair: SecondPair) -> None:
    seconds = {change.name: change for change in pair.comparison.changes}
    for place, first in enumerate(comparison.changes):
        second = seconds.pop(first.name, None)
        comparison.changes[place] = judged = _weigh_figure(first, second, pair)
        was_worse = first.is_open or (second and second.is_open)
        if was_worse and not (judged.is_open or first.is_provisional):
            comparison.warnings.append(f"{first.name}: worse in only one of two pairs of soaks.")
    comparison.changes += [_in_doubt(one, _ONLY_SECOND) for one in seconds.values() if one.is_open]


def _weigh_figure(first: Change, second: Change | None, pair: SecondPair) -> Change:
    if second is None or second.new is None or second.old is None:
        return _in_doubt(first, _NOT_MEASURED) if first.is_open else first
    counted = second if first.is_provisional else first
    if first.is_open and second.is_open:
        # With unlike workloads, the first pair can do no more than suspect.
        is_sure = counted.regression and second.regression
        return counted if is_sure else _in_doubt(counted, counted.remark or _BOTH)
    if second.is_open:
        is_chance = not first.is_provisional and _is_chance(
            second, first, pair.second_old_to_first_new
        )
        return first if is_chance else _in_doubt(second, _ONLY_SECOND)
    crossed = _row_of(first, pair.first_old_to_second_new)
    if first.is_provisional and crossed and crossed.is_open:
        return _in_doubt(crossed, _UNLIKE if crossed.is_provisional else _ONLY_FIRST)
    if first.is_open:
        is_chance = pair.is_whole and _is_chance(first, second, pair.first_old_to_second_new)
        return second if is_chance else _in_doubt(first, _ONLY_FIRST)
    return counted


def _row_of(change: Change, comparison: Comparison) -> Change | None:
    return next((one for one in comparison.changes if one.name == change.name), None)


def _is_chance(worse: Change, good: Change, crossed: Comparison) -> bool:
    """The new build's good soak must match the old one's other soak too, or that one was slowed."""
    return worse.is_timed and all(_clears(one, worse) for one in (good, _row_of(worse, crossed)))


def _clears(row: Change | None, worse: Change) -> bool:
    """Too little data for an interval can clear only what had no more."""
    if row is None or row.is_open or not row.is_tolerable:
        return False
    return row.direction != "unknown" or worse.direction == "unknown"


def _in_doubt(change: Change, remark: str) -> Change:
    return replace(change, regression=False, suspect=True, is_provisional=False, remark=remark)


def _with_remark(change: FindingChange, *remarks: str) -> FindingChange:
    change.remark = " ".join(filter(None, [change.remark, *remarks]))
    return change
