"""Which of a bundle's requests to try first. Times count from the finding's moment."""

from collections.abc import Iterator

from chaos.core.recorded_request import OWN_REQUESTS, RecordedRequest
from chaos.repro.case import Case, end_of

# Seconds before the moment, for ever wider circles of requests.
_CIRCLES = (0.5, 3.0, 15.0)


def ranked(requests: list[RecordedRequest]) -> list[RecordedRequest]:
    """The likeliest first."""

    def rank(request: RecordedRequest) -> tuple[bool, bool, bool, float]:
        # A server dies of something new: an arrival, or a client that leaves.
        deeds = [request.started, *([end_of(request)] if request.socket_fault else [])]
        distance = min(-at if at <= 0 else 3 * at for at in deeds)
        is_probe = request.workload == OWN_REQUESTS and not request.socket_fault
        return not request.is_offender, not request.is_in_dump, is_probe, distance

    return sorted(requests, key=rank)


def alone(case: Case, most: int) -> Iterator[Case]:
    """Each request that was open at the moment, or nearly, by itself and without faults."""
    near = [request for request in case.requests if request.is_offender or _is_within(request, 0.5)]
    for request in ranked(near)[:most]:
        yield Case([request], [])


def circles(case: Case) -> Iterator[Case]:
    """Ever more of the case, and never the same twice."""
    chosen = {request.session for request in case.requests if request.is_offender}
    core = [request for request in case.requests if request.session in chosen]
    steps = [Case(core, []), Case(core, case.faults)]
    # Those that were open when it happened did not end well, or at all.
    caught = [f for f in case.requests if f.symptom != "ok" and _is_within(f, _CIRCLES[0])]
    steps.append(case.having([*core, *(f for f in caught if f.session not in chosen)]))
    for seconds in _CIRCLES:
        near = [f for f in case.requests if f.session in chosen or _is_within(f, seconds)]
        steps.append(case.having(near))
    sizes = {(0, 0)}
    for step in [*steps, case]:
        if (size := (len(step.requests), len(step.faults))) not in sizes:
            sizes.add(size)
            yield step


def _is_within(request: RecordedRequest, seconds: float) -> bool:
    return request.is_in_dump or end_of(request) >= -seconds
