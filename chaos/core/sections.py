"""Turning a table that a user wrote into a typed section, with errors that name the fix."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Struct

from chaos.scenario import Client, Fleet, Scenario, ServerSection, Timeouts, from_spelling
from chaos.util.errors import UsageError, did_you_mean

Typed = TypeVar("Typed", bound=Struct)

_HOMES: dict[str, type[Struct]] = {
    "above the first [table]": Scenario,
    "under [timeouts]": Timeouts,
    "under [client]": Client,
    "under [server]": ServerSection,
    "under [fleet]": Fleet,
}
_PLAIN_WORDS = {
    "`int`": "a whole number",
    "`float`": "a number",
    "`str`": "text",
    "`bool`": "true or false",
    "`object`": "a table",
    "`array`": "a list",
    "`date`": "a date",
    "`datetime`": "a date",
    "`time`": "a time of day",
}


def convert(table: Mapping[str, Any], kind: type[Typed], where: str = "") -> Typed:
    """`where` is the table's own key, as in `faults[0]`."""
    try:
        return msgspec.convert(table, kind, dec_hook=from_spelling)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = path.rstrip("`")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            raise unknown_key(unknown[1], _keys_at(kind, path), where + path) from None
        if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
            path, problem = f"{path}.{missing[1]}", "This key is required."
        key = (where + path).lstrip(".")
        raise UsageError(f"{key}: {_in_plain_words(problem, kind, path, where)}") from None


def unknown_key(key: str, known: tuple[str, ...], where: str) -> UsageError:
    hint = did_you_mean(key, known) if known else "It takes no options."
    # TOML puts a key into whichever table was opened last, wherever its writer meant it to go.
    for home, section in _HOMES.items():
        if key in section.__struct_fields__:
            lasts = "A fault's own duration is `lasts`. " if "lasts" in known else ""
            hint = f"{lasts if key == 'duration' else ''}This key belongs {home}."
    return UsageError(f"{f'{where}.{key}'.lstrip('.')}: Unknown key. {hint}")


def _in_plain_words(problem: str, kind: type, path: str, where: str) -> str:
    if wrong := re.fullmatch(r"Invalid enum value '(.*)'", problem, re.DOTALL):
        choices = [value for value in _leaves(_type_at(kind, path)) if isinstance(value, str)]
        return f"{wrong[1]!r} is not allowed. {did_you_mean(wrong[1], choices)}"
    problem = problem.replace(" | null", "")
    for term, words in _PLAIN_WORDS.items():
        problem = problem.replace(term, words)
    if re.fullmatch(r"Expected (a (whole )?number|true or false), got text", problem):
        problem += "" if where.startswith("--") else ". Write it without quotes"
    elif problem.startswith("Expected a list, got a table"):
        problem += f". Write [[{path.lstrip('.')}]], in double brackets"
    return problem.rstrip(".") + ("" if problem.endswith("?") else ".")


def _keys_at(kind: type, path: str) -> tuple[str, ...]:
    return tuple(_struct_in(_type_at(kind, path)).__struct_fields__)


def _type_at(kind: Any, path: str) -> Any:
    for name in re.findall(r"\.(\w+)", path):
        fields = msgspec.structs.fields(_struct_in(kind))
        kind = next(field.type for field in fields if field.name == name)
    return kind


def _struct_in(kind: Any) -> type[Struct]:
    return next(leaf for leaf in _leaves(kind) if isinstance(leaf, msgspec.StructMeta))  # type: ignore[return-value]


def _leaves(kind: Any) -> list[Any]:
    """What `kind` is made of, through unions, lists and literals."""
    parts = get_args(kind)
    return [leaf for part in parts for leaf in _leaves(part)] if parts else [kind]
