"""What a second pair of soaks changes about a comparison. Pure.

Of a comparison's many tests, one fails by chance now and then, but not twice. The second pair has
only the workloads that both builds can run.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from chaos.checks.regressions import WORKLOAD_LOST
from chaos.core.findings import signature_of
from chaos.report.compare.comparison import Comparison
from chaos.report.compare.figures import Change
from chaos.report.compare.findings import FindingChange
from chaos.upgrade.evidence import Evidence, note_shared


def needs_repeat(comparison: Comparison, evidence: Mapping[str, Evidence]) -> bool:
    """Whether the answer rests on one pair of soaks, or on a workload that only one had."""
    unshared = comparison.unshared_workloads
    certain = {signature_of(WORKLOAD_LOST.name, [name]) for name in unshared}
    certain |= {signature for signature, found in evidence.items() if found.is_confirmed}
    worse = [change for change in comparison.findings if change.regression]
    if any(change.signature in certain or change.lost == "feature" for change in worse):
        return False
    return bool(worse or unshared) or any(change.regression for change in comparison.changes)


def weigh_repeat(comparison: Comparison, again: Comparison, can_clear: bool = True) -> None:
    """Changes `comparison`. A pair that was shorter or interrupted can't clear a figure."""
    firsts = {change.signature: change for change in comparison.findings}
    seconds = {change.signature: change for change in again.findings}
    were_open = {signature for signature, first in firsts.items() if first.is_open}
    for signature in were_open:
        _weigh_finding(firsts[signature], seconds.get(signature), comparison.unshared_workloads)
    for signature, second in seconds.items():
        if second.is_open and signature not in were_open:
            _add_late_finding(comparison, firsts.get(signature), second)
    figures = {change.name: change for change in again.changes}
    for place, first in enumerate(comparison.changes):
        other = figures.get(first.name)
        comparison.changes[place] = judged = _weigh_figure(first, other, can_clear)
        was_worse = first.is_open or (other and other.regression)
        if was_worse and not (judged.is_open or first.is_provisional):
            comparison.warnings.append(f"{first.name}: worse in only one of two pairs of soaks.")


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
    _add_remark(late, "Only the second pair of soaks showed it. See the folder new-again.")
    comparison.findings[:] = [late, *(one for one in comparison.findings if one is not first)]


def _weigh_figure(first: Change, second: Change | None, can_clear: bool) -> Change:
    unsure = replace(first, regression=False, suspect=first.is_open)
    if second is None or second.direction == "unknown":
        return unsure
    if first.is_open and not second.is_open:
        cleared = replace(first, regression=False, suspect=False, direction="same")
        return (second if first.is_provisional else cleared) if can_clear else unsure
    if first.is_provisional:
        is_twice = first.is_open and second.regression
        return replace(second, regression=is_twice, suspect=second.is_open and not is_twice)
    return first if second.regression else unsure


def _add_remark(change: FindingChange, remark: str) -> None:
    change.remark = f"{change.remark} {remark}".strip()
