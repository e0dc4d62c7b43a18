"""Counts of flawed answers, and whether one share is higher than another."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import log
from typing import NamedTuple

from msgspec.structs import replace

from chaos.events import AnswerCount
from chaos.wire import Attempt

# Stands for whichever flaw an answer had.
ANY = "any"
LEAST_RISE = 0.1
# G statistics. Chance gives them once in 700 tests, once in 3 million and once in 10**12.
# A week has a few million tests.
LIKELY, VERY_LIKELY, CERTAIN = 9, 25, 50
_LONGEST_BLOCK = 60.0

# Workload, API and flaw.
FlawKey = tuple[str, str, str]
FlawCounts = dict[FlawKey, AnswerCount]


class AnswerCounter:
    """Hands its counts out less often as the run goes on, which keeps the journal small."""

    def __init__(self) -> None:
        self._judged: Counter[tuple[str, str, str, bool]] = Counter()
        self._flawed: Counter[FlawKey] = Counter()
        self._examples: dict[FlawKey, str] = {}
        self._began: float | None = None
        self._due = 0.0

    def add(self, attempt: Attempt) -> None:
        if (marks := attempt.answer) is None:
            return
        workload, api = attempt.workload, attempt.api
        for flaw in (ANY, *marks.passed, *([marks.flaw] if marks.flaw else ())):
            self._judged[workload, api, flaw, marks.is_prose] += 1
        if marks.flaw:
            self._flawed[workload, api, marks.flaw] += 1
            self._flawed[workload, api, ANY] += 1
            self._examples[workload, api, marks.flaw] = marks.example

    def take(self, now: float, final: bool) -> list[AnswerCount]:
        if not self._judged or (now < self._due and not final):
            return []
        self._began = now if self._began is None else self._began
        self._due = now + min(_LONGEST_BLOCK, (now - self._began) / 20)
        counts = []
        for (workload, api, flaw, is_prose), judged in self._judged.items():
            key = workload, api, flaw
            flawed = self._flawed[key]
            example = self._examples.get(key, "") if flawed >= LEAST_RISE * judged else ""
            counts.append(AnswerCount(*key, is_prose, judged, flawed, example))
        self._judged, self._flawed, self._examples = Counter(), Counter(), {}
        return counts


def summed(*parts: Iterable[AnswerCount]) -> FlawCounts:
    """With the newest example of each."""
    total: FlawCounts = {}
    for part in parts:
        for row in part:
            key = row.workload, row.api, row.flaw
            if old := total.get(key):
                judged, flawed = old.judged + row.judged, old.flawed + row.flawed
                # With the old row's strings, or each checkpoint would keep copies of its own.
                row = replace(old, judged=judged, flawed=flawed, example=row.example or old.example)
            total[key] = row
    return total


def difference(total: FlawCounts, part: FlawCounts) -> Iterator[AnswerCount]:
    for key, row in total.items():
        if (old := part.get(key)) is None:
            yield row
        elif row.judged > old.judged:
            yield replace(row, judged=row.judged - old.judged, flawed=row.flawed - old.flawed)


def groups(counts: Iterable[AnswerCount]) -> Iterator[list[AnswerCount]]:
    """The rows of each flaw and API: first together, then each workload's alone."""
    by_api: dict[tuple[str, str], list[AnswerCount]] = {}
    for row in counts:
        by_api.setdefault((row.api, row.flaw), []).append(row)
    for rows in by_api.values():
        yield rows
        if len(rows) > 1:
            yield from ([row] for row in rows)


class FlawShare(NamedTuple):
    flawed: float
    judged: float

    @classmethod
    def of(cls, rows: list[AnswerCount]) -> "FlawShare":
        return cls(sum(row.flawed for row in rows), sum(row.judged for row in rows))

    @property
    def value(self) -> float:
        return self.flawed / self.judged

    def plus(self, flawed: float = 0, sound: float = 0) -> "FlawShare":
        return FlawShare(self.flawed + flawed, self.judged + flawed + sound)

    def surprise(self, expected: float) -> float:
        """The G statistic against a known share."""
        sound = self.judged - self.flawed
        cells = (self.flawed, expected), (sound, 1 - expected)
        return 2 * sum(n * log(n / (self.judged * p)) for n, p in cells if n > 1e-6)

    def is_above(self, other: "FlawShare", certainty: float = CERTAIN) -> bool:
        if self.value - other.value < LEAST_RISE:
            return False
        both = (self.flawed + other.flawed) / (self.judged + other.judged)
        return self.surprise(both) + other.surprise(both) >= certainty


class Rise(NamedTuple):
    rows: list[AnswerCount]
    now: FlawShare
    before: FlawShare


def rises(new: Iterable[AnswerCount], old: Mapping[FlawKey, AnswerCount]) -> Iterator[Rise]:
    """Each group's share, beside what the old counts give for the same mix of workloads."""
    known = (row for row in new if row.flaw != ANY and (row.workload, row.api, row.flaw) in old)
    for rows in groups(known):
        now = FlawShare.of(rows)
        if now.value < LEAST_RISE:
            continue
        parts = [(row.judged / now.judged, old[row.workload, row.api, row.flaw]) for row in rows]
        share = min(1, sum(weight * then.flawed / then.judged for weight, then in parts))
        # The size of a plain sample that is as precise as the weighted one.
        size = 1 / sum(weight**2 / then.judged for weight, then in parts)
        yield Rise(rows, now, FlawShare(share * size, size))
