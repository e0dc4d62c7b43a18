"""How much a pass shows."""

from math import log
from statistics import fmean

from msgspec import Struct

from chaos.state.history import History
from chaos.state.symptoms import SHED

CONFIDENCE = 0.95


class Strength(Struct):
    # Requests that reached the server and were not excused.
    requests: int
    hours: float
    longest_lifetime_seconds: float
    share_of_time_excused: float
    # An upper bound at 95% confidence. None after an unplanned death, with no requests, or where
    # a death could have gone unseen.
    deaths_per_million_under: float | None
    deaths_observed: bool = True


class StrengthMeter:
    def __init__(self, history: History) -> None:
        self._history = history
        self._ticked_at = self._lifetime = self._longest = self._excused = 0.0
        self._was_serving = self._was_excusing = False
        self._resumes = 0

    def tick(self) -> None:
        """After every event."""
        history = self._history
        if history.load is None:
            return
        if history.resumes != self._resumes:
            self._resumes, self._ticked_at, self._was_serving = history.resumes, 0.0, False
        passed = history.now - (self._ticked_at or history.now)
        self._lifetime = self._lifetime + passed if self._was_serving else 0.0
        self._longest = max(self._longest, self._lifetime)
        self._excused += passed * self._was_excusing
        self._ticked_at, self._was_serving = history.now, history.is_serving
        self._was_excusing = any(fault.excuses for fault in history.faults.open)

    def read(self) -> Strength:
        history = self._history
        tested = (
            history.total() - history.total("excused") - history.requests.symptoms["rejected", SHED]
        )
        span = history.watched_seconds
        is_bounded = history.sources.show_deaths and not history.outages.unplanned_deaths
        return Strength(
            requests=tested,
            hours=(history.ended.load_seconds if history.ended else span) / 3600,
            longest_lifetime_seconds=self._longest,
            share_of_time_excused=self._excused / span if span else 0.0,
            deaths_per_million_under=_bound(tested) if is_bounded else None,
            deaths_observed=history.sources.show_deaths,
        )


def combined(parts: list[Strength]) -> Strength:
    """Of servers that ran side by side."""
    tested = sum(part.requests for part in parts)
    unplanned = any(part.requests and part.deaths_per_million_under is None for part in parts)
    return Strength(
        requests=tested,
        hours=max(part.hours for part in parts),
        longest_lifetime_seconds=max(part.longest_lifetime_seconds for part in parts),
        share_of_time_excused=fmean(part.share_of_time_excused for part in parts),
        deaths_per_million_under=None if unplanned else _bound(tested),
        deaths_observed=all(part.deaths_observed for part in parts),
    )


def _bound(tested: int) -> float | None:
    return min(1.0, -log(1 - CONFIDENCE) / tested) * 1e6 if tested else None
