"""Causes that are known by name, each with a line of advice. The data is in known.toml."""

import re
from functools import cache, lru_cache
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from chaos.triage.incidents import RootCause

_SEARCHED = 600  # Characters of a message.


class Known(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    advice: str
    pattern: str  # Searched for in "Type: message".
    frame: str = ""  # If given, must be found in the innermost vLLM frame too.
    symptom: int = 0  # Often follows from another failure. The higher, the less it says.


@cache
def known_causes() -> list[Known]:
    data = files(__package__).joinpath("known.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, list[Known]])["cause"]


@cache
def _patterns() -> list[tuple[re.Pattern[str], Known]]:
    return [(re.compile(known.pattern), known) for known in known_causes()]


@lru_cache(maxsize=128)
def _fitting(type_name: str, message: str, frame: str | None) -> list[Known]:
    text = f"{type_name}: {message}"
    return [
        replace(known, name=":".join([known.name, *found.groupdict().values()]))
        for pattern, known in _patterns()
        if (found := pattern.search(text)) and re.search(known.frame, frame or "")
    ]


def root_cause(type_name: str, message: str, frame: str | None = None) -> RootCause:
    for known in _fitting(type_name, message[:_SEARCHED], frame):
        return RootCause(type_name, message, frame, (), known.name, known.advice)
    return RootCause(type_name, message, frame)


def is_symptom(cause: RootCause) -> bool:
    return symptom_level(cause) > 0


def symptom_level(cause: RootCause) -> int:
    fitting = _fitting(cause.type, cause.message[:_SEARCHED], cause.frame)
    return max((known.symptom for known in fitting), default=0)
