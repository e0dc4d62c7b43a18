"""Lets users start sessions at the pace that the controller sets for each server."""

import time
from collections import deque
from random import Random

from gevent.event import Event

from chaos.wire import Pace


class Limiter:
    """Closed loop: up to `users` sessions at once. Open loop: Poisson arrivals at `rate`.

    An arrival that finds every user busy is counted as undelivered, and is not made up for.
    """

    def __init__(self, seed: int | str) -> None:
        self.pace = Pace(number=0, users=0)
        self.active = 0
        self.user_queue = UserQueue()
        self.user_queue.add(self)
        self._rng = Random(f"{seed}/arrivals")
        self._undelivered = 0
        self._pace_changed = Event()

    @property
    def is_shut(self) -> bool:
        return self.pace.users == 0

    @property
    def has_room(self) -> bool:
        return self.pace.users is None or self.active < self.pace.users

    def set_pace(self, pace: Pace) -> None:
        self.pace = pace
        self._pace_changed.set()
        self.user_queue.fill()

    def leave(self) -> None:
        self.active -= 1
        self.user_queue.fill()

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
            elif not (self.has_room and self.user_queue.admit_to(self)):
                self._undelivered += 1


class UserQueue:
    """Where a process's free users wait for any of its limiters."""

    def __init__(self) -> None:
        self._limiters: list[Limiter] = []
        self._waiting: deque[tuple[Event, list[Limiter]]] = deque()

    def add(self, limiter: Limiter) -> None:
        limiter.user_queue = self
        self._limiters.append(limiter)

    def enter(self) -> Limiter:
        """The limiter that admitted us, which we must leave again."""
        admitted = Event()
        limiters: list[Limiter] = []
        self._waiting.append((admitted, limiters))
        try:
            self.fill()
            admitted.wait()
            return limiters[0]
        except BaseException:
            if limiters:
                limiters[0].leave()
            else:
                self._waiting.remove((admitted, limiters))
            raise

    def fill(self) -> None:
        while self._waiting:
            roomy = [
                limiter
                for limiter in self._limiters
                if limiter.pace.rate is None and limiter.has_room
            ]
            if not roomy:
                return
            self.admit_to(min(roomy, key=lambda limiter: limiter.active))

    def admit_to(self, limiter: Limiter) -> bool:
        if not self._waiting:
            return False
        limiter.active += 1
        # Last in line, so that limiters take turns when there are too few users for all.
        self._limiters.remove(limiter)
        self._limiters.append(limiter)
        admitted, limiters = self._waiting.popleft()
        limiters.append(limiter)
        admitted.set()
        return True
