"""Knows when each Prometheus is due again, so that a run that ends can wait for it."""

import time
from dataclasses import dataclass
from threading import Condition

# Prometheus's default, for one that has come only once.
_ASSUMED_INTERVAL = 60.0
_LONGEST_INTERVAL, _SLACK = 120.0, 2.0
_MAX_SCRAPERS = 8


@dataclass
class _Visit:
    at: float
    interval: float

    @property
    def overdue_at(self) -> float:
        return self.at + 1.25 * self.interval + _SLACK


class Scrapers:
    def __init__(self) -> None:
        self._change = Condition()
        self._owed: dict[str, _Visit] = {}

    @property
    def are_owed(self) -> bool:
        return self._patience() > 0

    def note(self, who: str, got_final: bool) -> None:
        now = time.monotonic()
        with self._change:
            last = self._owed.pop(who, None)
            if not got_final:
                gap = now - last.at if last else _ASSUMED_INTERVAL
                self._owed[who] = _Visit(now, min(gap, _LONGEST_INTERVAL))
                self._owed = dict(list(self._owed.items())[-_MAX_SCRAPERS:])
            self._change.notify_all()

    def wait(self) -> None:
        """Until each has had the final figures, or is overdue."""
        with self._change:
            while (patience := self._patience()) > 0:
                self._change.wait(patience)

    def _patience(self) -> float:
        with self._change:
            last = max((visit.overdue_at for visit in self._owed.values()), default=0.0)
        return last - time.monotonic()
