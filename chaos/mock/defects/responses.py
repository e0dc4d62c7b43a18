"""Defects in a Responses stream."""

from collections.abc import Callable
from itertools import count

from chaos.mock.defects.editing import opening
from chaos.mock.defects.registry import rewrite
from chaos.mock.events import Events, WireEvent
from chaos.mock.generation import Generation

_TERMINAL = ("response.completed", "response.incomplete")


def _streams_response(generation: Generation) -> bool:
    return generation.stream and generation.api == "responses"


def _kind(event: WireEvent) -> str:
    return str(event.get("type", "")) if isinstance(event, dict) else ""


def _renumbered(events: Events) -> Events:
    """With unbroken sequence numbers, so that a defect shows one symptom only."""
    numbers = count()
    for event in events:
        yield event | {"sequence_number": next(numbers)} if isinstance(event, dict) else event


def _repeated(events: Events, times: Callable[[str], int]) -> Events:
    return _renumbered(event for event in events for _ in range(times(_kind(event))))


@rewrite("responses-bad-sequence", "Sequence numbers step back.", _streams_response)
def bad_sequence(generation: Generation, events: Events) -> Events:
    yield from opening(generation, events)
    yield from _renumbered(events)


@rewrite("responses-unclosed-item", "An added item is never done.", _streams_response)
def unclosed_item(_: Generation, events: Events) -> Events:
    return _repeated(events, lambda kind: kind != "response.output_item.done")


@rewrite("responses-delta-mismatch", "Deltas do not add up to the final text.", _streams_response)
def delta_mismatch(generation: Generation, events: Events) -> Events:
    for event in opening(generation, events):
        if isinstance(event, dict) and "delta" in event:
            event["delta"] += " "
        yield event
    yield from events


@rewrite("responses-no-terminal", "The stream ends with no terminal event.", _streams_response)
def no_terminal(_: Generation, events: Events) -> Events:
    return _repeated(events, lambda kind: kind not in _TERMINAL)


@rewrite("responses-double-terminal", "The terminal event comes twice.", _streams_response)
def double_terminal(_: Generation, events: Events) -> Events:
    return _repeated(events, lambda kind: 2 if kind in _TERMINAL else 1)


@rewrite("responses-bad-order", "A delta comes before its item is added.", _streams_response)
def bad_order(generation: Generation, events: Events) -> Events:
    def reordered() -> Events:
        late = []
        for event in opening(generation, events):
            if _kind(event).endswith(".added"):
                late.append(event)
            else:
                yield event
        yield from late
        yield from events

    return _renumbered(reordered())
