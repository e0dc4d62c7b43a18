"""An edge is one unusual input. These are the pieces that every kind of edge is made of."""

import json
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from chaos.util.text import shorten
from chaos.wire import Profile
from chaos.workloads.fields import Json

ANSWER_TOKENS = 4
_LONGEST_VALUE = 120


class EdgeSpan(Enum):
    """When in a round its edges come: they are spread evenly over this span."""

    # Every field, and the lengths that would cross any limit of a buffer.
    FIRST = (0.0, 1.0)
    # For every field, the values of its type that are the likeliest to be mishandled.
    EXTREMES = (0.95, 1.5)
    # The other sides of the first lengths.
    LENGTHS = (0.9, 2.2)
    VALUES = (0.4, 5.0)
    PAIRS = (0.6, 9.0)
    REST = (1.5, 9.0)

    @property
    def end(self) -> float:
        return self.value[1]


class Edge(NamedTuple):
    field: str
    # Its value, in words where that is long.
    label: str
    path: str
    stage: EdgeSpan
    # Makes the fields that put it into a request. Most are too large to keep.
    make: Callable[[], Json]
    # Edges of one field and series differ only in size.
    series: str = ""
    size: int = 0
    # It is sent to every API that takes it in each round, and not to one after the other.
    is_for_each_api: bool = False
    # The names of the edges that a pair is made of.
    parts: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.field}={self.label}"


def spelled(value: object) -> str:
    return shorten(json.dumps(value), _LONGEST_VALUE)


def sizes(profile: Profile, stated: Iterable[float], most: int) -> Iterator[tuple[int, bool]]:
    """Both sides of every power of two and every limit, and whether each is among the first.

    Just above a power of two is the first size that a buffer can't hold. A stated limit is the
    largest size that gets past validation.
    """
    block = profile.block_size
    marks = {2**power for power in range(19)} | {block, 2 * block}
    limits = {profile.vocabulary, profile.context_length, profile.max_logprobs, *map(int, stated)}
    first = {mark + 1 for mark in marks} | limits
    for size in sorted({mark + step for mark in marks | limits for step in (-1, 0, 1)}):
        if 0 < size <= most:
            yield size, size in first


def merged(*bodies: Json) -> Json:
    """Later values win. A name with dots is a field inside an object."""
    whole: Json = {}
    for name, value in (item for body in bodies for item in body.items()):
        outer, dot, inner = name.partition(".")
        if dot:
            held = whole.get(outer)
            value = merged(held if isinstance(held, dict) else {}, {inner: value})
        whole[outer] = value
    return whole
