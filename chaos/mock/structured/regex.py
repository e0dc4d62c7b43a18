"""Text that matches a regular expression without lookaround or backreferences."""

import re
import string
from collections.abc import Iterator
from random import Random
from re import _parser  # type: ignore[attr-defined]  # The only way to a pattern's syntax tree.
from typing import Any

from chaos.mock.refusal import RefusalError, require

MAX_PATTERN_LENGTH = 4096
MAX_NODES_VISITED = 20_000
_ALPHABET = string.ascii_letters + string.digits + " _-.,é"
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}


def example_match(pattern: str, random: Random) -> str:
    require(len(pattern) <= MAX_PATTERN_LENGTH, f"Regex is over {MAX_PATTERN_LENGTH} characters.")
    try:
        nodes = list(_parser.parse(pattern))
        text = "".join(_RegexWriter(random).sequence(nodes, at_start=True, at_end=True))
        text.encode()
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise RefusalError(f"Failed to transform regex into a grammar: {error}") from None
    return text


class _RegexWriter:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._visited = 0

    def sequence(self, nodes: Any, at_start: bool = False, at_end: bool = False) -> Iterator[str]:
        self._visited += 1 + len(nodes)
        require(self._visited <= MAX_NODES_VISITED, "The regex asks for too long an answer.")
        for position, (operation, argument) in enumerate(nodes):
            first, last = at_start and position == 0, at_end and position == len(nodes) - 1
            match str(operation):
                case "LITERAL":
                    yield chr(argument)
                case "ANY":
                    yield self._random.choice(string.ascii_lowercase)
                case "NOT_LITERAL":
                    yield self._random.choice(_ALPHABET.replace(chr(argument), ""))
                case "IN":
                    yield self._one_of(argument)
                case "BRANCH":
                    yield from self.sequence(self._random.choice(argument[1]), first, last)
                case "SUBPATTERN":
                    yield from self.sequence(argument[-1], first, last)
                case "MAX_REPEAT" | "MIN_REPEAT":
                    least, most, body = argument
                    for _ in range(self._random.randint(least, min(most, least + 4))):
                        yield from self.sequence(body)
                case "AT" if (first and "BEGINNING" in str(argument)) or (
                    last and "END" in str(argument)
                ):
                    pass
                case other:
                    raise RefusalError(f"The mock does not support {other} in a regex.")

    def _one_of(self, members: list[Any]) -> str:
        self._visited += len(members)
        negated = str(members[0][0]) == "NEGATE"
        members = members[negated:]
        if not negated:
            members = [self._random.choice(members)]
            kind, value = members[0]
            if str(kind) != "CATEGORY":
                return chr(value if str(kind) == "LITERAL" else self._random.randint(*value))
        fitting = [c for c in _ALPHABET if any(_has(m, c) for m in members) != negated]
        require(fitting, "The mock finds no character for a class in the regex.")
        return self._random.choice(fitting)


def _has(member: Any, character: str) -> bool:
    kind, value = member
    if str(kind) == "CATEGORY":
        inside = re.match(_CATEGORIES[str(value).rpartition("_")[2]], character)
        return bool(inside) != ("NOT" in str(value))
    low, high = value if str(kind) == "RANGE" else (value, value)
    return bool(low <= ord(character) <= high)
