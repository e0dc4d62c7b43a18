"""A figure over time, in bounded room: when the buckets are full, neighbours merge."""

from array import array

from msgspec import Struct
from msgspec.structs import astuple

MAX_BUCKETS = 384


class Bucket(Struct):
    # Both at its first sample.
    at: float
    requests: float
    least: float
    total: float
    samples: float

    @property
    def mean(self) -> float:
        return self.total / self.samples

    def joined(self, later: "Bucket") -> "Bucket":
        least = min(self.least, later.least)
        total, samples = self.total + later.total, self.samples + later.samples
        return Bucket(self.at, self.requests, least, total, samples)


_FIELDS = len(Bucket.__struct_fields__)


class Series:
    def __init__(self) -> None:
        # The fields of the full buckets, which take hours to gather and would look like a leak
        # of ours as objects.
        self._full = array("d")
        self._last: Bucket | None = None
        self.last_at = self.last_value = 0.0
        # How far it was from its limit at the last sample, if that is known.
        self.room: float | None = None
        self._samples_a_bucket = 1

    @property
    def buckets(self) -> list[Bucket]:
        full = map(Bucket, *(self._full[field::_FIELDS] for field in range(_FIELDS)))
        return [*full, self._last] if self._last else []

    @property
    def seconds(self) -> float:
        if self._last is None:
            return 0.0
        return self.last_at - (self._full[0] if self._full else self._last.at)

    def add(self, at: float, requests: float, value: float, room: float | None = None) -> None:
        """`requests` is how many the run has made so far."""
        self.last_at, self.last_value, self.room = at, value, room
        if (last := self._last) and last.samples < self._samples_a_bucket:
            # In place, since a week has millions of samples.
            if value < last.least:
                last.least = value
            last.total += value
            last.samples += 1
            return
        if len(self._full) == (MAX_BUCKETS - 1) * _FIELDS:
            buckets = self.buckets
            joined = map(Bucket.joined, buckets[::2], buckets[1::2])
            self._full = array("d", [field for bucket in joined for field in astuple(bucket)])
            self._samples_a_bucket *= 2
        elif last:
            self._full.extend(astuple(last))
        self._last = Bucket(at, requests, value, value, 1)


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
