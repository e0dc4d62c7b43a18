"""Which of a bundle's requests to try first. Times count from the finding's moment."""

from collections.abc import Iterator

from chaos.core.recorded_request import OWN_REQUESTS, RecordedRequest
from chaos.repro.case import Case, end_of

# Seconds before the moment, for ever wider circles of requests.
_CIRCLES = (0.5, 3.0, 15.0)


def ranked(flights: list[RecordedRequest]) -> list[RecordedRequest]:
    """The likeliest first."""

    def rank(flight: RecordedRequest) -> tuple[bool, bool, bool, float]:
        # A server dies of something new: an arrival, or a client that leaves.
        deeds = [flight.started, *([end_of(flight)] if flight.strike else [])]
        distance = min(-at if at <= 0 else 3 * at for at in deeds)
        is_probe = flight.workload == OWN_REQUESTS and not flight.strike
        return not flight.is_offender, not flight.is_in_dump, is_probe, distance

    return sorted(flights, key=rank)


def alone(case: Case, most: int) -> Iterator[Case]:
    """Each request that was open at the moment, or nearly, by itself and without faults."""
    near = [flight for flight in case.flights if flight.is_offender or _is_within(flight, 0.5)]
    for flight in ranked(near)[:most]:
        yield Case([flight], [])


def circles(case: Case) -> Iterator[Case]:
    """Ever more of the case, and never the same twice."""
    chosen = {flight.session for flight in case.flights if flight.is_offender}
    core = [flight for flight in case.flights if flight.session in chosen]
    steps = [Case(core, []), Case(core, case.faults)]
    # Those that were open when it happened did not end well, or at all.
    caught = [f for f in case.flights if f.symptom != "ok" and _is_within(f, _CIRCLES[0])]
    steps.append(case.having([*core, *(f for f in caught if f.session not in chosen)]))
    for seconds in _CIRCLES:
        near = [f for f in case.flights if f.session in chosen or _is_within(f, seconds)]
        steps.append(case.having(near))
    sizes = {(0, 0)}
    for step in [*steps, case]:
        if (size := (len(step.flights), len(step.faults))) not in sizes:
            sizes.add(size)
            yield step


def _is_within(flight: RecordedRequest, seconds: float) -> bool:
    return flight.is_in_dump or end_of(flight) >= -seconds
