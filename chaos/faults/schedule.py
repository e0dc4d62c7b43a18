"""When scheduled faults are due. It follows from the scenario and its seed alone."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, takewhile
from random import Random
from typing import NamedTuple

from chaos.faults.base import FAULTS, ScheduledFault
from chaos.scenario import FaultChoice

# Stands in for the duration of a run that has none.
OPEN_ENDED_ROUND = 1200.0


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
