"""Latencies in fixed buckets, so that any number of them takes the same room."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, repeat
from math import ceil, log
from operator import add

from msgspec import Struct

# Prometheus's `le` bounds, and the buckets of a format 1 journal.
BOUNDS = (
    *(round(step * 10**power, 4) for power in range(-3, 3) for step in (1, 1.5, 2, 3, 4, 5, 7.5)),
    1000.0,
)
# The middle of such a bucket is within 1.5% of every sample in it.
_WIDEST = 1.03


def _subdivided(bounds: Sequence[float]) -> Iterator[float]:
    for lower, upper in pairwise(bounds):
        steps = ceil(log(upper / lower, _WIDEST))
        yield from (lower * (upper / lower) ** (step / steps) for step in range(steps))
    yield bounds[-1]


# Part of the journal's format: stored counts are by position in this list. It includes BOUNDS.
FINE_BOUNDS = tuple(_subdivided((0.0001, *BOUNDS, 100_000.0)))


class Histogram(Struct, omit_defaults=True):
    # From the lowest bucket that has a sample to the highest.
    counts: list[int] = []
    seconds: float = 0.0
    # The position of `counts[0]`. Format 1 has none, and counts by BOUNDS.
    first: int = -1
    # The samples that came from a format 1 journal.
    coarse: list[int] = []

    def __post_init__(self) -> None:
        if self.first < 0 and self.counts:
            self.coarse, self.counts = self.counts, []
        fits = self.first + len(self.counts) <= len(FINE_BOUNDS) + 1
        if not fits or len(self.coarse) not in (0, len(BOUNDS) + 1):
            raise ValueError("A histogram has unknown buckets")

    @classmethod
    def merged(cls, parts: "Iterable[Histogram]") -> "Histogram":
        total = cls()
        for part in parts:
            total.merge(part)
        return total

    @property
    def samples(self) -> int:
        return sum(self.counts) + sum(self.coarse)

    @property
    def bounds(self) -> tuple[float, ...]:
        """Those at which `at_most` is exact."""
        return BOUNDS if any(self.coarse) else FINE_BOUNDS

    def add(self, seconds: float) -> None:
        position = bisect_left(FINE_BOUNDS, seconds)
        if not 0 <= position - self.first < len(self.counts):
            self._cover(position, position)
        self.counts[position - self.first] += 1
        self.seconds += seconds

    def add_all(self, samples: Iterable[float]) -> None:
        if not (times := list(samples)):
            return
        positions = list(map(bisect_left, repeat(FINE_BOUNDS), times))
        self._cover(min(positions), max(positions))
        counts, first = self.counts, self.first
        for position in positions:
            counts[position - first] += 1
        self.seconds += sum(times)

    def merge(self, other: "Histogram") -> None:
        if size := len(other.counts):
            self._cover(other.first, other.first + size - 1)
            shared = slice(other.first - self.first, other.first - self.first + size)
            self.counts[shared] = map(add, self.counts[shared], other.counts)
        if other.coarse:
            self.coarse = list(map(add, self.coarse or repeat(0), other.coarse))
        self.seconds += other.seconds

    def at_most(self, bounds: Iterable[float]) -> list[int]:
        """For each bound, the samples in the buckets that end at or below it."""
        fine, coarse = [0, *accumulate(self.counts)], [0, *accumulate(self.coarse)]
        return [
            fine[max(0, min(bisect_right(FINE_BOUNDS, bound) - self.first, len(self.counts)))]
            + coarse[min(bisect_right(BOUNDS, bound), len(self.coarse))]
            for bound in bounds
        ]

    def quantile(self, share: float) -> float | None:
        """The time that this share of the samples did not exceed. None without samples."""
        if any(self.coarse):
            return self._interpolated(share)
        if not any(self.counts):
            return None
        totals = list(accumulate(self.counts))
        # Rounded, or 0.07 * 100 would ask for the eighth sample.
        position = self.first + bisect_left(totals, max(1, round(share * totals[-1], 6)))
        if position == 0:
            return 0.0
        lower, upper = FINE_BOUNDS[position - 1], FINE_BOUNDS[min(position, len(FINE_BOUNDS) - 1)]
        return 2 * lower * upper / (lower + upper)

    def _interpolated(self, share: float) -> float:
        """Within a wide bucket, as Prometheus does."""
        rank, lower, below = share * self.samples, 0.0, 0
        for upper, total in zip(BOUNDS, self.at_most(BOUNDS), strict=True):
            if below < total >= rank:
                return lower + (upper - lower) * (rank - below) / (total - below)
            lower, below = upper, total
        return lower

    def _cover(self, lowest: int, highest: int) -> None:
        if not self.counts:
            self.first = lowest
        elif lowest < self.first:
            self.counts[:0] = repeat(0, self.first - lowest)
            self.first = lowest
        self.counts += repeat(0, highest + 1 - self.first - len(self.counts))
