"""What replays change about a comparison."""

from collections.abc import Mapping
from math import comb

from msgspec import Struct, field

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
                note_shared(change, remark)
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


def weigh_known_defects(comparison: Comparison) -> None:
    """Changes its findings. A soak meets a defect's rarer signatures only by chance."""
    findings = comparison.findings
    shared = {one.known for one in findings if one.known and one.old_count and one.label == "error"}
    for change in findings:
        is_rare = change.undecided and not (change.old_count or change.has_risen)
        if is_rare and change.known in shared:
            note_shared(change, "The old build's soak had this defect in another form.")


def note_shared(change: FindingChange, remark: str) -> None:
    change.status, change.remark = "as before", remark
    change.regression = change.undecided = False
