"""Cuts long work into slices, between which the event loop reads its sockets.

Two chunks that come between two reads both get the later time. gevent by itself would end or start
fifty requests in a row, which takes longer than a step of the server.
"""

import time

import gevent
from gevent.lock import Semaphore

_SHORTEST_SLICE = 0.002
# A sleep of 0 would not let the loop read.
_NO_TIME = 1e-9


class TimeSlices:
    """Those of one kind of work. However busy the loop is, that work gets half of the time."""

    def __init__(self) -> None:
        self._loop = gevent.get_hub().loop
        self._in_line = Semaphore()
        self._iteration = -1
        self._ends = 0.0

    def wait(self) -> None:
        """Before each piece of the work. It returns at once while the slice lasts."""
        with self._in_line:
            now = time.monotonic()
            if self._iteration != self._loop.iteration:
                self._ends = now + _SHORTEST_SLICE
            elif now > self._ends:
                gevent.sleep(_NO_TIME)
                paused, now = now, time.monotonic()
                self._ends = now + max(_SHORTEST_SLICE, now - paused)
            self._iteration = self._loop.iteration
