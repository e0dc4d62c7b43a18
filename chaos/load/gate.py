"""Lets users start sessions at the pace that the conductor sets."""

import time
from collections import deque
from random import Random

from gevent.event import Event

from chaos.wire import Pace


class Gate:
    """Closed loop: up to `users` sessions at once. Open loop: Poisson arrivals at `rate`.

    An arrival that finds every user busy is counted as undelivered, and is not made up for.
    """

    def __init__(self, seed: int) -> None:
        self.pace = Pace(number=0, users=0)
        self._rng = Random(f"{seed}/arrivals")
        self._waiting: deque[Event] = deque()
        self._active = 0
        self._undelivered = 0
        self._pace_changed = Event()

    @property
    def is_shut(self) -> bool:
        return self.pace.users == 0

    def set_pace(self, pace: Pace) -> None:
        self.pace = pace
        self._pace_changed.set()
        self._fill()

    def enter(self) -> None:
        admitted = Event()
        self._waiting.append(admitted)
        try:
            self._fill()
            admitted.wait()
        except BaseException:
            if admitted.is_set():
                self.leave()
            else:
                self._waiting.remove(admitted)
            raise

    def leave(self) -> None:
        self._active -= 1
        self._fill()

    def take_undelivered(self) -> int:
        count, self._undelivered = self._undelivered, 0
        return count

    def run_arrivals(self) -> None:
        due = time.monotonic()
        while True:
            self._pace_changed.clear()
            rate = None if self.is_shut else self.pace.rate
            if rate:
                due += self._rng.expovariate(rate)
            if self._pace_changed.wait(max(0.0, due - time.monotonic()) if rate else None):
                # Poisson arrivals have no memory, so drawing anew at a new rate is exact.
                due = time.monotonic()
            elif not self._admit_one():
                self._undelivered += 1

    def _fill(self) -> None:
        while self.pace.rate is None and self._admit_one():
            pass

    def _admit_one(self) -> bool:
        if not self._waiting or (self.pace.users is not None and self._active >= self.pace.users):
            return False
        self._active += 1
        self._waiting.popleft().set()
        return True
