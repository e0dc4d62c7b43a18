"""Latencies in fixed buckets, so that any number of them takes the same room."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import compress
from math import inf

from msgspec import Struct, field

# Part of the journal's format: stored counts are positions in this list.
BOUNDS = (
    *(round(step * 10**power, 4) for power in range(-3, 3) for step in (1, 1.5, 2, 3, 4, 5, 7.5)),
    1000.0,
)
_UPPER = (*BOUNDS, inf)
_POSITIONS = tuple(range(len(BOUNDS) + 1))


class Histogram(Struct):
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds

    def add_all(self, samples: Iterable[float]) -> None:
        """Its work in Python is for each bucket that they fall in, not for each sample."""
        ordered, done = sorted(samples), 0
        while done < len(ordered):
            position = bisect_left(BOUNDS, ordered[done])
            end = bisect_right(ordered, _UPPER[position], done)
            self.counts[position] += end - done
            done = end
        self.seconds += sum(ordered)

    def merge(self, other: "Histogram") -> None:
        # Most buckets are empty, and a week's report merges millions of histograms.
        ours, theirs = self.counts, other.counts
        for position in compress(_POSITIONS, theirs):
            ours[position] += theirs[position]
        self.seconds += other.seconds

    def quantile(self, share: float) -> float | None:
        """Interpolated within its bucket, as Prometheus does. None without samples."""
        rank, lower = share * sum(self.counts), 0.0
        for count, upper in zip(self.counts, (*BOUNDS, BOUNDS[-1]), strict=True):
            if count and rank <= count:
                return lower + (upper - lower) * rank / count
            rank, lower = rank - count, upper
        return None
