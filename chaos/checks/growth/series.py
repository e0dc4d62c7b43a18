"""A figure over time, in bounded room: when the buckets are full, neighbours merge."""

from msgspec import Struct

MAX_BUCKETS = 384


class Bucket(Struct):
    # Both at its first sample.
    at: float
    requests: float
    least: float
    total: float
    samples: int

    @property
    def mean(self) -> float:
        return self.total / self.samples

    def joined(self, later: "Bucket") -> "Bucket":
        least = min(self.least, later.least)
        total, samples = self.total + later.total, self.samples + later.samples
        return Bucket(self.at, self.requests, least, total, samples)


class Series:
    def __init__(self) -> None:
        self.buckets: list[Bucket] = []
        self.last_at = self.last_value = 0.0
        # How far it was from its limit at the last sample, if that is known.
        self.room: float | None = None
        self._samples_a_bucket = 1

    @property
    def seconds(self) -> float:
        return self.last_at - self.buckets[0].at if self.buckets else 0.0

    def add(self, at: float, requests: float, value: float, room: float | None = None) -> None:
        """`requests` is how many the run has made so far."""
        self.last_at, self.last_value, self.room = at, value, room
        buckets = self.buckets
        if buckets and (last := buckets[-1]).samples < self._samples_a_bucket:
            # In place, since a week has millions of samples.
            if value < last.least:
                last.least = value
            last.total += value
            last.samples += 1
            return
        if len(buckets) == MAX_BUCKETS:
            buckets[:] = map(Bucket.joined, buckets[::2], buckets[1::2])
            self._samples_a_bucket *= 2
        buckets.append(Bucket(at, requests, value, value, 1))


class Odometer:
    """The requests made so far. Between two tallies, the last pace is taken to go on."""

    def __init__(self) -> None:
        self._at = self._total = self._seconds = self._added = 0.0

    def note(self, at: float, total: int) -> None:
        self._seconds, self._added = at - self._at, total - self._total
        self._at, self._total = at, total

    def at(self, at: float) -> float:
        share = (at - self._at) / self._seconds if self._seconds > 0 else 0.0
        return self._total + self._added * min(max(share, 0.0), 1.0)
