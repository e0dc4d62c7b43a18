"""Conditions and helpers that several defects share."""

from collections.abc import Callable

from chaos.mock.events import Events, Json
from chaos.mock.generation import Generation


def streamed(generation: Generation) -> bool:
    return generation.stream


def has_choices(generation: Generation) -> bool:
    return generation.api not in ("responses", "messages")


def streams_choices(generation: Generation) -> bool:
    return generation.stream and has_choices(generation)


def opening(generation: Generation, events: Events) -> Events:
    """The events up to the first that carries a token, leaving the rest in `events`."""
    for event in events:
        yield event
        if isinstance(event, dict) and generation.generated:
            kind = event.get("type")
            if kind is None or kind.endswith((".delta", "block_delta")):
                return


def each_choice(events: Events, edit: Callable[[Json], object]) -> Events:
    for event in events:
        if isinstance(event, dict):
            for entry in event.get("choices", ()):
                edit(entry)
        yield event
