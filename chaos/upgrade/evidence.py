"""What replays and a second pair of soaks change about a comparison. Pure."""

from collections.abc import Mapping
from math import comb

from msgspec import Struct, field

from chaos.checks.regressions import WORKLOAD_LOST
from chaos.core.findings import signature_of
from chaos.report.compare.comparison import Comparison
from chaos.report.compare.findings import FindingChange
from chaos.report.words import counted

TRIES = 8
# Two hits in two tries, against none in TRIES, are just enough.
_BY_CHANCE = 0.025


class Trials(Struct):
    """Of one bundle on one build. A replay in which it had no chance to show is not counted."""

    hits: int = 0
    tries: int = 0
    obstacle: str | None = None

    def __str__(self) -> str:
        return f"{self.hits} of {counted(self.tries, 'replay')}" if self.tries else "no replay"


class Evidence(Struct):
    # On the build whose soak had the finding, and on the other.
    own: Trials = field(default_factory=Trials)
    other: Trials = field(default_factory=Trials)

    @property
    def is_shared(self) -> bool:
        return self.other.hits > 0

    @property
    def is_confirmed(self) -> bool:
        """Fisher's exact test: how often would like builds put every hit on this one?"""
        hits, tries = self.own.hits, self.own.tries
        by_chance = comb(tries, hits) / comb(tries + self.other.tries, hits)
        return not self.is_shared and by_chance <= _BY_CHANCE


def is_one_sided(change: FindingChange) -> bool:
    return change.label != "waived" and not (change.old_count and change.new_count)


def weigh_replays(comparison: Comparison, evidence: Mapping[str, Evidence]) -> None:
    """Changes its findings. Where replays settle nothing, the soaks' own figures stand."""
    for change in comparison.findings:
        if (found := evidence.get(change.signature)) is None:
            continue
        own, other = ("new", "old") if change.new_count else ("old", "new")
        if found.is_shared:
            remark = f"The {other} build has it too: {found.other} showed it."
            if change.has_risen:
                # One hit shows that the old build has it, and not that it has it as often.
                change.status, change.remark = "more often", remark
            else:
                _note_shared(change, remark)
            continue
        if found.is_confirmed:
            change.status = "new" if change.new_count else "fixed"
            change.regression, change.undecided = change.regression or change.undecided, False
            change.remark = f"Confirmed: {found.own} showed it on the {own} build, "
            change.remark += f"and {found.other.hits} of {found.other.tries} on the {other}."
            continue
        obstacle = found.other.obstacle or found.own.obstacle
        tried = f"It came back in {found.own} on the {own} build, which settles nothing."
        change.remark = f"{change.remark} {obstacle or tried}".strip()
        if change.status == "fixed" and not found.other.tries:
            change.remark = f"The new soak rules out its old rate. {change.remark}"


def needs_repeat(comparison: Comparison, evidence: Mapping[str, Evidence]) -> bool:
    """Whether the answer rests on one pair of soaks, or on a workload that only one had."""
    worse = [change for change in comparison.findings if change.regression]
    if any(_is_confirmed(change, evidence) or _is_refusal(change, comparison) for change in worse):
        return False
    if comparison.unshared_workloads and (
        any(change.undecided and not change.lost for change in comparison.findings)
        or any(change.suspect for change in comparison.changes)
    ):
        return True
    return bool(worse) or any(change.regression for change in comparison.changes)


def weigh_repeat(comparison: Comparison, again: Comparison) -> None:
    """Changes `comparison`. Of its many tests, one fails by chance now and then, but not twice.

    `again` had only the workloads that both builds can run.
    """
    findings = {change.signature: change for change in again.findings}
    for change in (one for one in comparison.findings if one.regression or one.undecided):
        second = findings.get(change.signature)
        if second and (second.regression or second.undecided):
            change.status = second.status if second.old_count else change.status
            change.remark = f"{change.remark} A second pair of soaks showed it again.".strip()
            if second.regression and comparison.unshared_workloads:
                change.regression, change.undecided = True, False
        elif second and change.status == "new" and second.old_count:
            _note_shared(change, "The old build had it too, in its second soak.")
        elif second and second.status in ("as before", "less often"):
            _note_shared(change, "A second pair of soaks had it as often in the old build.")
        elif change.regression:
            # A rare defect need not show twice, so this does not clear the build.
            change.regression, change.undecided = False, True
            change.remark = f"{change.remark} A second pair of soaks did not show it.".strip()
    figures = {change.name: change for change in again.changes}
    for figure in (one for one in comparison.changes if one.regression or one.suspect):
        other = figures.get(figure.name)
        if other and other.direction in ("same", "better") and not other.suspect:
            figure.regression = figure.suspect = False
            figure.direction = "same"
            comparison.warnings.append(f"{figure.name}: worse in only one of two pairs of soaks.")
        elif figure.regression and not (other and other.regression):
            figure.regression, figure.suspect = False, True
        elif other and other.regression and comparison.unshared_workloads:
            comparison.changes[comparison.changes.index(figure)] = other


def _is_confirmed(change: FindingChange, evidence: Mapping[str, Evidence]) -> bool:
    return change.signature in evidence and evidence[change.signature].is_confirmed


def _is_refusal(change: FindingChange, comparison: Comparison) -> bool:
    """A second soak would only be refused the same."""
    lacked = (signature_of(WORKLOAD_LOST.name, [name]) for name in comparison.unshared_workloads)
    return change.lost == "feature" or change.signature in lacked


def _note_shared(change: FindingChange, remark: str) -> None:
    change.status, change.remark = "as before", remark
    change.regression = change.undecided = False
