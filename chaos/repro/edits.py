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


class FieldPath(NamedTuple):
    session: str
    path: tuple[str | int, ...]


def fields(case: Case) -> list[FieldPath]:
    """Those that a request can do without. A token budget is not among them yet."""
    found = []
    for request in case.requests:
        api = api_at(request.path, request.method)
        kept = ("model", *api.prompt_fields, *api.budget_fields)
        keys = [key for key in body_of(request) if key not in kept]
        found += [
            FieldPath(request.session, (key,)) for key in keys + [_HEADERS] * bool(request.headers)
        ]
    return list(dict.fromkeys(found))


def budgets(case: Case) -> dict[FieldPath, int]:
    return {
        FieldPath(request.session, (key,)): value
        for request in case.requests
        for key, value in body_of(request).items()
        if key in api_at(request.path).budget_fields and isinstance(value, int)
    }


def without(case: Case, places: list[FieldPath]) -> Case:
    def edit(request: RecordedRequest) -> RecordedRequest:
        gone = {place.path[0] for place in places if place.session == request.session}
        request = replace(request, headers={}) if _HEADERS in gone else request
        return with_body(request, {k: v for k, v in body_of(request).items() if k not in gone})

    return case.having(map(edit, case.requests))


def long_values(case: Case, only_prompts: bool) -> Iterator[tuple[FieldPath, str | list[Any]]]:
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

    for request in case.requests:
        for key, value in body_of(request).items():
            is_prompt = key in api_at(request.path).prompt_fields
            if is_prompt or not only_prompts:
                for path, inner in walk(value, (key,), is_prompt):
                    yield FieldPath(request.session, path), inner


def pieces_of(value: str | list[Any]) -> list[Any]:
    return _PIECE.findall(value) if isinstance(value, str) else value


def joined(pieces: list[Any], like: str | list[Any]) -> str | list[Any]:
    return "".join(pieces) if isinstance(like, str) else pieces


def with_value(case: Case, place: FieldPath, old: object, new: object) -> Case:
    def edit(request: RecordedRequest) -> RecordedRequest:
        body = body_of(request)
        holder: Any = body
        try:
            for step in place.path[:-1]:
                holder = holder[step]
            if request.session == place.session and holder[place.path[-1]] == old:
                holder[place.path[-1]] = new
        except (LookupError, TypeError):
            return request
        return with_body(request, body)

    return case.having(map(edit, case.requests))


def plainer_timings(case: Case) -> Iterator[Case]:
    """One after the other, and then all at once."""
    requests, at = [], 0.0
    for request in case.requests:
        requests.append(moved(request, at))
        at = end_of(requests[-1]) + _PAUSE
    yield Case(requests, [])
    # The turns of a session keep their order.
    yield Case([moved(one, index / 10_000) for index, one in enumerate(case.requests)], [])
