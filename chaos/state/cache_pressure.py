"""How hard the load has pressed on the KV cache."""

from collections import Counter, deque
from math import inf

from chaos.events import (
    SAME_START,
    CacheFillEnded,
    CacheFillStarted,
    Event,
    RunResumed,
    ServerSample,
)
from chaos.state.fault_windows import GRACE, FaultWindows

# The excuse of a request that waited too long for room, and why a fill's own are abandoned.
CACHE_FILL = "cache-fill"
# A prompt that does not fit whole is not admitted, so a full cache is seldom at 100%.
FULL = 0.9
_NEARLY_FULL = 0.75
_COUNTERS = ("preemptions", "draft_tokens", "accepted_tokens")
_REMEMBERED_FILLS, _REMEMBERED_STARTS = 8, 64


class CachePressure:
    def __init__(self) -> None:
        # The share in use of the fullest engine's cache. None without /metrics.
        self.peak: float | None = None
        # How far each of the server's counters has risen in this run.
        self.risen: Counter[str] = Counter()
        self.fills = 0
        self.last_fill: CacheFillEnded | None = None
        self.sequence_limit: int | None = None
        self._windows: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_FILLS)
        # Each counter's highest value in this lifetime. Behind a balancer it goes up and down.
        self._counted: dict[str, int] = {}
        self._lifetime = 0
        self._starts: deque[float] = deque(maxlen=_REMEMBERED_STARTS)
        self._last: ServerSample | None = None

    @property
    def preemptions(self) -> int:
        """For lack of room."""
        return self.risen["preemptions"]

    @property
    def was_reached(self) -> bool:
        """Whether the load met a limit of the server's."""
        return bool(self.preemptions or self.sequence_limit or (self.peak or 0) >= FULL)

    def was_filling(self, since: float, until: float = inf) -> bool:
        return any(began <= until and since <= ended for began, ended in self._windows)

    def fill_seconds_left(self, now: float) -> float:
        """At the pace of the fill that is going on, once it has one."""
        began, ended = self._windows[-1] if self._windows else (0.0, 0.0)
        used = self._last.fullest_kv or 0.0 if self._last else 0.0
        return (now - began) * (1 - used) / used if ended == inf and used > 1 - FULL else 0.0

    def take_sample(self, sample: ServerSample, lifetime: int, faults: FaultWindows) -> None:
        if sample.fullest_kv is None:
            return
        last, self._last = self._last or sample, sample
        # A pause or a reset of the prefix cache preempts too, however empty the cache is.
        is_faults = max(sample.fullest_kv, last.fullest_kv or 0.0) < _NEARLY_FULL and any(
            window.ended is None or window.ended + GRACE >= last.at for window in faults.windows
        )
        self.peak = max(self.peak or 0.0, sample.fullest_kv)
        # What another replica behind a balancer had counted before we saw it is not of this run.
        is_other_replica = self._note_start(sample.started) and lifetime == self._lifetime
        for name in _COUNTERS:
            count = round(getattr(sample, name) or 0)
            before = self._counted.get(name, count)
            if lifetime != self._lifetime and count < before:
                before = 0
            if not (is_other_replica or (is_faults and name == "preemptions")):
                self.risen[name] += max(0, count - before)
            self._counted[name] = max(before, count)
        self._lifetime = lifetime

    def _note_start(self, started: float | None) -> bool:
        """Whether it is that of a process not seen before."""
        if started is None or any(abs(started - one) < SAME_START for one in self._starts):
            return False
        self._starts.append(started)
        return True

    def observe(self, event: Event) -> None:
        match event:
            case CacheFillStarted():
                self.fills += 1
                self._windows.append((event.at, inf))
            case CacheFillEnded():
                self.last_fill, self.peak = event, max(self.peak or 0.0, event.peak)
                if event.ending == "sequence-limit":
                    self.sequence_limit = event.sequences
                self._close_window(event.at)
            case RunResumed():
                self._close_window(event.gap_since)

    def _close_window(self, at: float) -> None:
        if self._windows:
            began, ended = self._windows.pop()
            self._windows.append((began, min(ended, at)))
