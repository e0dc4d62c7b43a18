"""Ways to make a case's requests plainer. The turns of a session change together."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from chaos.core.recorded_request import RecordedRequest
from chaos.protocol import api_at
from chaos.repro.case import Case, body_of, end_of, moved, with_body

_HEADERS = ""
_PIECE = re.compile(r"\s*\S+|\s+")
_PAUSE = 0.05


class Place(NamedTuple):
    session: str
    path: tuple[str | int, ...]


def fields(case: Case) -> list[Place]:
    """Those that a request can do without. A token budget is not among them yet."""
    found = []
    for flight in case.flights:
        api = api_at(flight.path)
        kept = ("model", *api.prompt_fields, *api.budget_fields)
        keys = [key for key in body_of(flight) if key not in kept]
        found += [Place(flight.session, (key,)) for key in keys + [_HEADERS] * bool(flight.headers)]
    return list(dict.fromkeys(found))


def budgets(case: Case) -> dict[Place, int]:
    return {
        Place(flight.session, (key,)): value
        for flight in case.flights
        for key, value in body_of(flight).items()
        if key in api_at(flight.path).budget_fields and isinstance(value, int)
    }


def without(case: Case, places: list[Place]) -> Case:
    def edit(flight: RecordedRequest) -> RecordedRequest:
        gone = {place.path[0] for place in places if place.session == flight.session}
        flight = replace(flight, headers={}) if _HEADERS in gone else flight
        return with_body(flight, {k: v for k, v in body_of(flight).items() if k not in gone})

    return case.having(map(edit, case.flights))


def long_values(case: Case, only_prompts: bool) -> Iterator[tuple[Place, str | list[Any]]]:
    """Lists, and the texts of a prompt, each before those inside it."""

    def walk(value: object, path: tuple[str | int, ...], is_prompt: bool) -> Iterator[Any]:
        if isinstance(value, list) or (isinstance(value, str) and is_prompt):
            yield path, value
        if isinstance(value, list) and is_prompt:
            for index, item in enumerate(value):
                yield from walk(item, (*path, index), is_prompt)
        elif isinstance(value, dict):
            for key in sorted(value.keys() & {"content", "text"}):
                yield from walk(value[key], (*path, key), is_prompt)

    for flight in case.flights:
        for key, value in body_of(flight).items():
            is_prompt = key in api_at(flight.path).prompt_fields
            if is_prompt or not only_prompts:
                for path, inner in walk(value, (key,), is_prompt):
                    yield Place(flight.session, path), inner


def pieces_of(value: str | list[Any]) -> list[Any]:
    return _PIECE.findall(value) if isinstance(value, str) else value


def joined(pieces: list[Any], like: str | list[Any]) -> str | list[Any]:
    return "".join(pieces) if isinstance(like, str) else pieces


def with_value(case: Case, place: Place, old: object, new: object) -> Case:
    def edit(flight: RecordedRequest) -> RecordedRequest:
        body = body_of(flight)
        holder: Any = body
        try:
            for step in place.path[:-1]:
                holder = holder[step]
            if flight.session == place.session and holder[place.path[-1]] == old:
                holder[place.path[-1]] = new
        except (LookupError, TypeError):
            return flight
        return with_body(flight, body)

    return case.having(map(edit, case.flights))


def plainer_timings(case: Case) -> Iterator[Case]:
    """One after the other, and then all at once."""
    flights, at = [], 0.0
    for flight in case.flights:
        flights.append(moved(flight, at))
        at = end_of(flights[-1]) + _PAUSE
    yield Case(flights, [])
    # The turns of a session keep their order.
    yield Case([moved(one, index / 10_000) for index, one in enumerate(case.flights)], [])
