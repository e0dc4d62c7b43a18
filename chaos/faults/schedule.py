"""When scheduled faults are due. It follows from the scenario and its seed alone."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, count, takewhile
from math import isfinite
from random import Random
from typing import NamedTuple

from chaos.faults.base import FAULTS, ScheduledFault
from chaos.scenario import FaultChoice

# Stands in for the duration of a run that has none.
OPEN_ENDED_ROUND = 1200.0
# A run whose time is up waits for its last faults, but not behind one that has longer to go.
MAX_WAIT_AT_END = 60.0


class Due(NamedTuple):
    at: float
    choice: FaultChoice
    # A repeating fault that could not fire by then is left out, so that none pile up.
    expires: float = float("inf")
    # Its time is a share of the run, so the user chose no particular state of the server.
    is_relative: bool = False

    @property
    def is_lethal(self) -> bool:
        fault = FAULTS[self.choice.name](self.choice)
        return isinstance(fault, ScheduledFault) and fault.lethal

    @property
    def repeats(self) -> bool:
        return isfinite(self.expires)

    @property
    def lasts(self) -> float:
        """Seconds of the run's clock for which it keeps other faults waiting."""
        fault = FAULTS[self.choice.name](self.choice)
        if not isinstance(fault, ScheduledFault) or fault.lethal:
            return 0.0
        return float(self.choice.lasts or fault.lasts)

    def ends_with_the_run(self, begins: float, duration: float) -> bool:
        """Only where the user's own times say so. One that is cut short may skip its checks."""
        return bool(self.choice.lasts) and begins < duration < self.at + self.lasts


def scheduled_fault(choice: FaultChoice) -> ScheduledFault:
    fault = FAULTS[choice.name](choice)
    assert isinstance(fault, ScheduledFault)
    return fault


def overtime(dues: Iterable[Due], free_at: float, duration: float) -> float:
    """How long the run goes on past its duration, for faults that begin or end late."""
    end = duration
    for due in (one for one in dues if not one.repeats):
        begins = due.at if due.choice.overlap else max(due.at, free_at)
        if free_at > end + MAX_WAIT_AT_END:
            break
        free_at = max(free_at, begins + due.lasts)
        end = end if due.ends_with_the_run(begins, duration) else max(end, free_at)
    return end - duration


def schedule(choices: Sequence[FaultChoice], seed: int, duration: float | None) -> Iterator[Due]:
    """Faults that were given no time fire once each, evenly spread over the run."""
    span = duration or OPEN_ENDED_ROUND
    untimed = [choice for choice in choices if not (choice.at or choice.every or choice.random)]
    series: list[Iterator[Due]] = [
        (
            Due(span * place / (len(untimed) + 1), choice, is_relative=True)
            for place, choice in enumerate(untimed, 1)
        )
    ]
    for index, choice in enumerate(choices):
        moments = sorted((moment.seconds_into(span), moment.is_relative) for moment in choice.at)
        series.append(iter([Due(at, choice, is_relative=relative) for at, relative in moments]))
        if choice.every:
            series.append(
                _repeating(choice, count(float(choice.every), choice.every), choice.every)
            )
        if choice.random:
            gaps = _gaps(Random(f"{seed}/fault/{index}"), choice.random)
            series.append(_repeating(choice, accumulate(gaps), choice.random))
    merged = heapq.merge(*series, key=lambda due: due.at)
    return takewhile(lambda due: duration is None or due.at < duration, merged)


def _repeating(choice: FaultChoice, times: Iterator[float], period: float) -> Iterator[Due]:
    return (Due(at, choice, expires=at + period) for at in times)


def _gaps(rng: Random, mean: float) -> Iterator[float]:
    while True:
        yield rng.expovariate(1 / mean)
