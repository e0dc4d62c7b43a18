"""Time in which our own event loop ran late, which is never held against the server."""

import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing
from itertools import compress
from operator import and_, sub

import gevent
from gevent.event import Event

_TICK = 0.02
# A tick that is later than this was held up.
_PUNCTUAL = 0.01
# Over four minutes of them, even if every tick is late.
_REMEMBERED = 8192


class LagMeter:
    def __init__(self) -> None:
        # When each late tick was due, and when it came: rings, which take their room at once.
        self._were_due, self._came = (array("d", [0]) * _REMEMBERED for _ in range(2))
        self._late_ticks = 0
        self._worst = 0.0
        self._due = time.monotonic() + _TICK
        self._cpu_seconds = time.process_time()

    def run(self) -> None:
        """Until it is killed. The ticks are callbacks, which cost less than a greenlet's sleep."""
        with closing(gevent.get_hub().loop.timer(_TICK, _TICK)) as timer:
            timer.start(self._tick)
            Event().wait()

    def _tick(self) -> None:
        now = time.monotonic()
        if now - self._due > _PUNCTUAL:
            self.note_late(self._due, now)
        self._worst = max(self._worst, now - self._due)
        self._due = now + _TICK

    def note_late(self, due: float, came: float) -> None:
        place, self._late_ticks = self._late_ticks % _REMEMBERED, self._late_ticks + 1
        self._were_due[place], self._came[place] = due, came

    def blocks_since(self, since: float) -> Iterator[float]:
        """The length of each."""
        return (came - max(due, since) for due, came in self._late_since(since))

    def latencies(
        self, started: float, submitted: float, tokens: list[float]
    ) -> tuple[float | None, Iterator[float]]:
        """The time to the first token and those between tokens, but for any that we may have bent.

        Only lag at either end of a wait bends it, so a server's long pause is still counted.
        """
        gaps = map(sub, tokens[1:], tokens)
        late = list(self._late_since(started - _TICK))
        if not late:
            return tokens[0] - started, gaps
        times = [started, min(submitted, tokens[0]), *tokens]
        is_true = [True] * len(times)
        for due, came in late:
            # The block began some time after the tick before, and its backlog is read after it.
            first, end = bisect_left(times, due - _TICK), bisect_right(times, came + _TICK)
            is_true[first:end] = [False] * (end - first)
        first_token = tokens[0] - started if all(is_true[:3]) else None
        return first_token, compress(gaps, map(and_, is_true[2:], is_true[3:]))

    def take_cpu_seconds(self) -> float:
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        return self._cpu_seconds - before

    def take_worst(self) -> float:
        worst, self._worst = self._worst, 0.0
        return worst

    def _late_since(self, since: float) -> Iterator[tuple[float, float]]:
        """The newest first, including a tick that is overdue now."""
        now = time.monotonic()
        if now - self._due > _PUNCTUAL:
            yield self._due, now
        for tick in reversed(range(self._late_ticks)[-_REMEMBERED:]):
            if (came := self._came[tick % _REMEMBERED]) <= since:
                return
            yield self._were_due[tick % _REMEMBERED], came
