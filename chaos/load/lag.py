"""Time in which our own event loop did not run, which is never held against the server."""

import time

import gevent

_TICK = 0.05


class LagMeter:
    def __init__(self) -> None:
        self._blocked = 0.0
        self._worst = 0.0
        self._due = time.monotonic() + _TICK
        self._cpu_seconds = time.process_time()

    def run(self) -> None:
        while True:
            gevent.sleep(_TICK)
            self._blocked, now = self.blocked(), time.monotonic()
            self._worst = max(self._worst, now - self._due)
            self._due = now + _TICK

    def blocked(self) -> float:
        """Seconds in total, including a block that has only just ended."""
        late = time.monotonic() - self._due
        return self._blocked + (late if late > _TICK else 0.0)

    def take_cpu_seconds(self) -> float:
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        return self._cpu_seconds - before

    def take_worst(self) -> float:
        worst, self._worst = self._worst, 0.0
        return worst
