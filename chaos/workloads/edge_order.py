"""The seeded order in which edges are sent. A round has each of them once."""

from collections.abc import Mapping
from random import Random
from zlib import crc32

from chaos.workloads.base import RESPONSES
from chaos.workloads.edges import Edge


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
        self._number = 0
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
            self._number += 1
            self._round = round_of(self._edges, self._seed, self._number)
            self._taken, self._place = set(), rank % len(self._round)
        self._taken.add(self._place)
        return self._round[self._place]
