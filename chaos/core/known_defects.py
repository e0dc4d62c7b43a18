"""The defects of vLLM that known_defects.toml describes."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from itertools import pairwise
from operator import and_

import msgspec

from chaos.scenario import Section

# For each match that covers a signature, whether a piece of evidence shows its trigger.
Triggers = tuple[bool, ...]


class Match(Section, frozen=True):
    signatures: list[str]
    shows: list[str] = []
    only_during: list[str] = []
    options: list[str] = []
    workload: str | None = None

    def covers(self, signature: str) -> bool:
        return any(fnmatchcase(signature, pattern) for pattern in self.signatures)

    def is_shown_in(self, evidence: str) -> bool:
        return all(re.search(pattern, evidence) for pattern in self.shows)


class KnownDefect(Section, frozen=True):
    id: str
    title: str
    meaning: str
    workaround: str
    # Those in which it was seen, the oldest first.
    releases: list[str]
    # In Markdown.
    trigger: str
    # There is none if no evidence can tell it from other defects.
    match: list[Match] = []
    # Names in examples/vllm_defects.py.
    reproducers: list[str] = []
    upstream: str | None = None


@cache
def known_defects() -> dict[str, KnownDefect]:
    data = files(__package__).joinpath("known_defects.toml").read_bytes()
    defects = msgspec.toml.decode(data, type=dict[str, list[KnownDefect]])["defect"]
    return {defect.id: defect for defect in defects}


def needed_options_in(command: Sequence[str]) -> set[str]:
    """What some defect needs of it: single words, and options with their value."""
    words = [part for word in command for part in word.split("=", 1)]
    words += [f"{name.replace('_', '-')} {value}" for name, value in pairwise(words)]
    matches = (match for defect in known_defects().values() for match in defect.match)
    return {option for match in matches for option in match.options}.intersection(words)


class SharedTriggers:
    """For each signature, the triggers that all its occurrences have shown."""

    def __init__(self) -> None:
        self._shared: dict[str, Triggers] = {}

    def add(self, signature: str, evidence: str) -> bool:
        """True if it lacks one, so that it has another cause, which a waiver must not hide."""
        if not (shown := triggers_in(signature, evidence)):
            return False
        before = self._shared.get(signature, shown)
        self._shared[signature] = tuple(map(and_, before, shown))
        return self._shared[signature] != before


def triggers_in(signature: str, evidence: str) -> Triggers:
    return tuple(match.is_shown_in(evidence) for match in _matches_of(signature))


@lru_cache(1024)
def _matches_of(signature: str) -> list[Match]:
    matches = (match for defect in known_defects().values() for match in defect.match)
    return [match for match in matches if match.shows and match.covers(signature)]
