"""Judges answers as a population, since any one of them may be a sound model's whim."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import AnswerCount, Event, RunEnded, Tally
from chaos.protocol import api_named
from chaos.state.answer_counts import (
    ANY,
    LIKELY,
    VERY_LIKELY,
    FlawCounts,
    FlawShare,
    Rise,
    difference,
    groups,
    rises,
    summed,
)
from chaos.state.history import History
from chaos.util.durations import format_duration


class Limit(NamedTuple):
    # Completes "80% of the answers ...".
    wording: str
    # No sound model should reach `limit`. `usual` is the most that is expected of a small one.
    limit: float
    usual: float
    # Otherwise a user's own prompts may call for it.
    needs_prose: bool = True


LIMITS = {
    "empty": Limit("were empty", 0.5, 0.1, needs_prose=False),
    "degenerate": Limit("repeated one token or a few", 0.4, 0.15, needs_prose=False),
    "one-token": Limit("were a single token or word", 0.5, 0.1),
    "identical": Limit("were the same as the answer to another prompt", 0.6, 0.15),
    "looping": Limit("went round in a loop", 0.9, 0.65),
    "disobeyed": Limit("lacked the word that the prompt said to repeat", 0.9, 0.6),
    ANY: Limit("were empty, repetitive or off the prompt", 0.95, 0.75),
}
_EMPTY_WITHOUT_TEMPLATE = LIMITS["empty"]._replace(limit=0.9, usual=0.6)
# For a user's own prompts, which may call for it, while no other answer shows a sound model.
_UNVOUCHED_LIMIT, _UNVOUCHED_USUAL = 0.95, 0.75
_ANSWERED = ("ok", "rejected")

RANDOM_WEIGHTS = "With random weights, answers are judged only for getting worse."
NO_ANSWERS = "No request left the model free to answer as it liked, and got a whole answer."
_DECLARE = "If the model has random weights, say so with --random-weights."
_ADD_PROSE = "If your prompts call for that, add the workload chat to show that the model is sound."

WORSE_ANSWERS = FindingKind(
    "answers",
    "error",
    "The model's answers got worse.",
    "More were empty, repetitive or off the prompt than earlier or in the baseline. Users get "
    "nonsense with status 200.",
    "Send the server a prompt and read its answer. Look for NaN logits, a corrupt KV cache, "
    "or a changed model, tokenizer or chat template.",
    replay="never",
)


@dataclass
class _Checkpoint:
    """A moment of the run. The answers since then are compared with those before."""

    # How many blocks of counts came before it.
    number: int
    load_seconds: float
    counts: FlawCounts
    lost: int
    open_then: int
    # The range of open requests since then.
    fewest_open: int
    most_open: int

    @property
    def stride(self) -> int:
        """The rounder its number, the longer it is kept, so that windows come in all lengths."""
        return self.number & -self.number


class Answers(Check):
    name = "answers"
    summary = "Few answers are empty, repetitive or the same for everyone, and no more than before."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._total: FlawCounts = {}
        # Requests that ended with no whole answer.
        self._lost = 0
        self._start = _Checkpoint(0, 0, {}, 0, 0, 0, 0)
        # Oldest first. A week needs about 50.
        self._checkpoints = [self._start]
        self._bad_start: dict[tuple[str, str], str] = {}
        self._worse: set[tuple[str, str]] = set()

    def counts(self) -> list[AnswerCount]:
        return [replace(row, example="") for _, row in sorted(self._total.items())]

    def observe(self, event: Event) -> None:
        if isinstance(event, Tally):
            self._lost += sum(c.requests for c in event.counts if c.outcome not in _ANSWERED)
            # An older one's range holds that of a newer one.
            for point in reversed(self._checkpoints):
                if point.fewest_open <= event.in_flight <= point.most_open:
                    break
                point.fewest_open = min(point.fewest_open, event.in_flight)
                point.most_open = max(point.most_open, event.in_flight)
            if event.answers:
                self._add(event)
        elif isinstance(event, RunEnded):
            for point in self._checkpoints:
                self._judge(point)

    def doubts(self) -> Iterator[str]:
        doubts = self._bad_ending() if self.history.ended else {}
        if not self.history.scenario.server.random_weights:
            doubts = _unvouched(self._total) | self._bad_start | _over_limits(self._total) | doubts
            every = FlawShare.of([row for row in _limited(self._total) if row.flaw == ANY])
            if not doubts and 0 < every.flawed == every.judged:
                doubts["", ANY] = f"All {every.judged} answers {LIMITS[ANY].wording}. {_DECLARE}"
        named = {api for api, flaw in doubts.keys() | self._worse if flaw != ANY}
        for (api, flaw), doubt in doubts.items():
            if (api, flaw) not in self._worse and not (flaw == ANY and api in named):
                yield doubt

    def why_skipped(self) -> str | None:
        if self.history.scenario.server.random_weights:
            return RANDOM_WEIGHTS
        return NO_ANSWERS if self.history.total("ok") and not self._total else None

    def _add(self, tally: Tally) -> None:
        self._total = summed(self._total.values(), (r for r in tally.answers if r.flaw in LIMITS))
        number = self._checkpoints[-1].number + 1
        for point in self._checkpoints[1:]:
            if number - point.number in (point.stride, 2 * point.stride, 4 * point.stride):
                self._judge(point)
        if number.bit_count() == 1:
            self._judge(self._start)
            self._note_bad_start()
        kept = (p for p in self._checkpoints[1:] if number - p.number < 8 * p.stride)
        open_ = (tally.in_flight,) * 3
        newest = _Checkpoint(number, tally.load_seconds, self._total, self._lost, *open_)
        self._checkpoints = [self._start, *kept, newest]

    def _note_bad_start(self) -> None:
        """A restart may cure the server, and a long run would then hide how it began."""
        unseen = self._unseen(self._start)
        padded = {
            key: replace(row, judged=row.judged + round(unseen * self._part([row])))
            for key, row in self._total.items()
        }
        early = _over_limits(padded, VERY_LIKELY, "At the start of the run, ")
        self._bad_start = early | self._bad_start

    def _bad_ending(self) -> dict[tuple[str, str], str]:
        """A collapse that the run left too few answers to prove."""
        doubts = {}
        for point in self._checkpoints:
            for rise, _, than in self._rises(point):
                row = rise.rows[0]
                is_bad = rise.now.value >= _limit(row).limit
                if is_bad and rise.now.is_above(rise.before, VERY_LIKELY):
                    doubts[row.api, row.flaw] = f"At the end of the run, {_compared(rise, than)}"
        return doubts

    def _judge(self, since: _Checkpoint) -> None:
        for rise, still_open, than in self._rises(since):
            row, part = rise.rows[0], self._part(rise.rows)
            # Whatever was not seen is taken to speak against an alarm.
            now = rise.now.plus(sound=self._unseen(since) * part)
            before = rise.before.plus(flawed=still_open * part)
            if (row.api, row.flaw) not in self._worse and now.is_above(before):
                self._worse.add((row.api, row.flaw))
                times = map(format_duration, (since.load_seconds, self.history.load_seconds))
                self.report_finding(
                    WORSE_ANSWERS,
                    f"The answers got worse: {_compared(rise, than)}",
                    evidence=[f"From {' to '.join(times)} of load.", _example(rise.rows)],
                    count=int(rise.now.flawed),
                    detail=(row.flaw, row.api),
                )

    def _rises(self, since: _Checkpoint) -> Iterator[tuple[Rise, int, str]]:
        """Each with the requests that were open when its reference ended."""
        rows = list(difference(self._total, since.counts))
        for rise in rises(rows, since.counts):
            yield rise, since.open_then, "earlier in the run"
        if baseline := self.history.started.baseline:
            for rise in rises(rows, summed(baseline.answers)):
                yield rise, 0, "in the baseline"

    def _unseen(self, since: _Checkpoint) -> int:
        """Short answers end first, so a burst or a crash skews the sample by up to this many."""
        return self._lost - since.lost + since.most_open - since.fewest_open

    def _part(self, rows: list[AnswerCount]) -> float:
        """The share of all requests that are judged in these rows."""
        judged = sum(self._total[row.workload, row.api, row.flaw].judged for row in rows)
        return min(1, judged / max(1, self.history.total("ok")))


def _limit(row: AnswerCount) -> Limit:
    is_bare = row.flaw == "empty" and not api_named(row.api).applies_template
    return _EMPTY_WITHOUT_TEMPLATE if is_bare else LIMITS[row.flaw]


def _limited(counts: FlawCounts) -> list[AnswerCount]:
    return [row for row in counts.values() if row.is_prose or not _limit(row).needs_prose]


def _over_limits(
    counts: FlawCounts, certainty: float = LIKELY, when: str = ""
) -> dict[tuple[str, str], str]:
    doubts: dict[tuple[str, str], str] = {}
    for rows in groups(_limited(counts)):
        share, limit = FlawShare.of(rows), _limit(rows[0])
        if share.value >= limit.limit and share.surprise(limit.usual) >= certainty:
            sentences = f"{when}{_described(rows)}.", _example(rows), _DECLARE
            doubts.setdefault((rows[0].api, rows[0].flaw), " ".join(filter(None, sentences)))
    return doubts


def _unvouched(counts: FlawCounts) -> dict[tuple[str, str], str]:
    prose = [row for row in counts.values() if row.is_prose and row.flaw == ANY]
    if any(row.flawed < row.judged for row in prose):
        return {}
    doubts: dict[tuple[str, str], str] = {}
    for rows in groups(row for row in counts.values() if row.flaw in ("one-token", "identical")):
        share = FlawShare.of(rows)
        if share.value >= _UNVOUCHED_LIMIT and share.surprise(_UNVOUCHED_USUAL) >= LIKELY:
            doubts.setdefault((rows[0].api, rows[0].flaw), f"{_described(rows)}. {_ADD_PROSE}")
    return doubts


def _described(rows: list[AnswerCount]) -> str:
    row, share = rows[0], FlawShare.of(rows)
    whose = f" to the workload {row.workload}" if len(rows) == 1 and row.workload != row.api else ""
    wording = LIMITS[row.flaw].wording
    return f"{share.value:.0%} of {share.judged:,} {row.api} answers{whose} {wording}"


def _compared(rise: Rise, than: str) -> str:
    return f"{_described(rise.rows)}, against {rise.before.value:.0%} {than}."


def _example(rows: list[AnswerCount]) -> str:
    return next((f"One ended in {row.example!r}." for row in rows if row.example), "")
