"""What a second pair of soaks changes about a comparison.

Of a comparison's many tests, one fails by chance now and then, but not twice. The second pair has
only the workloads that both builds can run.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from chaos.checks.regressions import WORKLOAD_LOST
from chaos.core.findings import signature_of
from chaos.report.compare.comparison import Comparison
from chaos.report.compare.figures import Change
from chaos.report.compare.findings import FindingChange
from chaos.upgrade.evidence import Evidence, note_shared

_ONLY_FIRST = "A second pair of soaks did not show it, but could not rule it out."
_ONLY_SECOND = "Only the second pair of soaks showed it. See the folder new-again."
_BOTH = "Both pairs of soaks point to it, but not surely. Longer soaks would tell."
_NOT_MEASURED = "A second pair of soaks could not measure it."


class SecondPair(NamedTuple):
    comparison: Comparison
    first_old_to_second_new: Comparison
    second_old_to_first_new: Comparison
    # Neither shorter than the first pair, nor interrupted.
    is_whole: bool


def needs_repeat(comparison: Comparison, evidence: Mapping[str, Evidence]) -> bool:
    """Whether the answer rests on one pair of soaks, or on a workload that only one had."""
    unshared = comparison.unshared_workloads
    certain = {signature_of(WORKLOAD_LOST.name, [name]) for name in unshared}
    certain |= {signature for signature, found in evidence.items() if found.is_confirmed}
    worse = [change for change in comparison.findings if change.regression]
    if any(change.signature in certain or change.lost == "feature" for change in worse):
        return False
    return bool(worse or unshared) or any(change.regression for change in comparison.changes)


def weigh_repeat(comparison: Comparison, second: SecondPair) -> None:
    """Changes `comparison`."""
    again = second.comparison
    firsts = {change.signature: change for change in comparison.findings}
    seconds = {change.signature: change for change in again.findings}
    were_open = {signature for signature, first in firsts.items() if first.is_open}
    for signature in were_open:
        _weigh_finding(firsts[signature], seconds.get(signature), comparison.unshared_workloads)
    for signature, late in seconds.items():
        if late.is_open and signature not in were_open:
            _add_late_finding(comparison, firsts.get(signature), late)
    _weigh_figures(comparison, second)
    if again.logprobs.differing and not comparison.logprobs.differing:
        comparison.logprobs = again.logprobs


def _weigh_finding(first: FindingChange, second: FindingChange | None, unshared: list[str]) -> None:
    if second and second.is_open:
        first.status = second.status if second.old_count else first.status
        _add_remark(first, "A second pair of soaks showed it again.")
        if second.regression and unshared:
            first.regression, first.undecided = True, False
    elif second and first.status == "new" and second.old_count:
        note_shared(first, "The old build had it too, in its second soak.")
    elif second and second.status in ("as before", "less often"):
        note_shared(first, "A second pair of soaks had it as often in the old build.")
    else:
        # A rare defect need not show twice, so this does not clear the build.
        first.regression, first.undecided = False, True
        _add_remark(first, "A second pair of soaks did not show it.")
        if unshared:
            _add_remark(first, f"If you will not use {', '.join(unshared)}, leave that out.")


def _add_late_finding(
    comparison: Comparison, first: FindingChange | None, second: FindingChange
) -> None:
    if first and second.status == "new" and first.status != "new":
        note_shared(first, "The new build had it in its second soak, and the old one has it too.")
        return
    late = replace(second, regression=False, undecided=True)
    _add_remark(late, _ONLY_SECOND)
    comparison.findings[:] = [late, *(one for one in comparison.findings if one is not first)]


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
    if second is None or second.direction == "unknown":
        return _in_doubt(first, _NOT_MEASURED) if first.is_open else first
    counted = second if first.is_provisional else first
    if first.is_open and second.is_open:
        # With unlike workloads, the first pair can do no more than suspect.
        is_sure = counted.regression and second.regression
        return counted if is_sure else _in_doubt(counted, _BOTH)
    if first.is_open:
        is_chance = pair.is_whole and _is_chance(first, pair.first_old_to_second_new)
        return second if is_chance else _in_doubt(first, _ONLY_FIRST)
    if second.is_open:
        is_chance = not first.is_provisional and _is_chance(second, pair.second_old_to_first_new)
        return first if is_chance else _in_doubt(second, _ONLY_SECOND)
    return counted


def _is_chance(worse: Change, crossed: Comparison) -> bool:
    """The new build's good soak must match the old one's other soak too, or that one was slowed."""
    other = next((one for one in crossed.changes if one.name == worse.name), None)
    return worse.is_timed and other is not None and (other.is_provisional or not other.is_open)


def _in_doubt(change: Change, remark: str) -> Change:
    return replace(change, regression=False, suspect=True, remark=remark)


def _add_remark(change: FindingChange, remark: str) -> None:
    change.remark = f"{change.remark} {remark}".strip()
