"""The seeded order in which edges are sent. A round has each of them once."""

from collections import Counter, deque
from collections.abc import Mapping
from random import Random
from zlib import crc32

from chaos.workloads.base import RESPONSES
from chaos.workloads.edges import Edge

MAX_TURNS = 3
_MAX_PUT_BACK, _MAX_PROBES = 4096, 500


def round_of(edges: Mapping[str, list[Edge]], seed: int, number: int) -> list[Edge]:
    """The sizes of a series rise, so that the first to do harm is near the smallest that does."""
    rng = Random(f"{seed}/edges/{number}")
    groups: dict[object, list[Edge]] = {}
    for name, by_api in edges.items():
        in_turn = _turn(by_api, seed, name, number)
        for edge in (edge for edge in by_api if edge.is_for_each_api or edge is in_turn):
            is_series = edge.series and not edge.is_for_each_api
            key = (edge.field, edge.series, edge.stage) if is_series else (name, edge.path)
            groups.setdefault(key, []).append(edge)
    timed = []
    for group in groups.values():
        (start, end), offset = group[0].stage.value, rng.random()
        for place, edge in enumerate(sorted(group, key=lambda edge: edge.size)):
            timed.append((start + (end - start) * (place + offset) / len(group), edge))
    return [edge for _, edge in sorted(timed, key=lambda pair: pair[0])]


def _turn(by_api: list[Edge], seed: int, name: str, number: int) -> Edge:
    """Each round takes the next API. Responses passes fewer options on, so it is never first."""
    usual = [edge for edge in by_api if edge.path != RESPONSES]
    if crc32(f"{seed}/{name}".encode()) % 2:
        usual.reverse()
    turns = usual + [edge for edge in by_api if edge.path == RESPONSES]
    return turns[number % len(turns)]


class Walk:
    """One worker's part of round after round."""

    def __init__(self, edges: Mapping[str, list[Edge]], seed: int) -> None:
        self._edges, self._seed = edges, seed
        self.number = 0
        self._round = round_of(edges, seed, 0)
        self._taken: set[int] = set()
        self._share, self._place = (0, 1), 0

    def take(self, rank: int, workers: int) -> Edge:
        if (rank, workers) != self._share:
            # From the start, since nobody knows how far the others have come with this part.
            self._share, self._place = (rank, workers), rank
        while self._place in self._taken:
            self._place += workers
        if self._place >= len(self._round):
            self.number += 1
            self._round = round_of(self._edges, self._seed, self.number)
            self._taken, self._place = set(), rank % len(self._round)
        self._taken.add(self._place)
        return self._round[self._place]


class Turns:
    """Which edge is next. One that got no verdict comes again once the server answers."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._waiting: deque[Edge] = deque(maxlen=_MAX_PUT_BACK)
        self._due: deque[Edge] = deque(maxlen=_MAX_PUT_BACK)
        self._lost_turns: Counter[tuple[str, str]] = Counter()
        self._round = 0
        self._probes_left = 0

    @property
    def is_in_doubt(self) -> bool:
        """An edge got no verdict, and nothing has been answered since."""
        return self._probes_left > 0

    def should_probe(self) -> bool:
        """Not for ever, or a server that fails every probe would never get another edge."""
        is_in_doubt = self.is_in_doubt
        self._probes_left -= is_in_doubt
        return is_in_doubt

    def next(self, rank: int, workers: int) -> Edge:
        return self._due.popleft() if self._due else self._walk.take(rank, workers)

    def put_back(self, edge: Edge, may_be_down: bool) -> None:
        if may_be_down:
            self._probes_left = _MAX_PROBES
        if self._round != self._walk.number:
            self._round, self._lost_turns = self._walk.number, Counter()
        key = (edge.name, edge.path)
        self._lost_turns[key] += 1
        if self._lost_turns[key] < MAX_TURNS:
            self._waiting.append(edge)

    def note_answer(self) -> None:
        self._probes_left = 0
        self._due += self._waiting
        self._waiting.clear()
