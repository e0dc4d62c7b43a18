"""A probability for every token, at the cost of only those asked about."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from functools import lru_cache


class Distribution:
    """Zipf's law over a ranking: the favourites, then all other ids in a circle from `start`."""

    def __init__(self, size: int, favourites: Sequence[int], start: int, steepness: float) -> None:
        self.size = size
        self.favourites = list(dict.fromkeys(favourites))
        self._start = start % size
        self._by_rank = _zipf(size, steepness)

    def rank(self, token: int) -> int:
        """1 for the likeliest token."""
        if token in self.favourites:
            return self.favourites.index(token) + 1
        place = self._place(token)
        return place + 1 + sum(self._place(other) > place for other in self.favourites)

    def logprob(self, token: int) -> float:
        return self._by_rank[self.rank(token) - 1]

    def top(self, count: int) -> tuple[list[int], array[float]]:
        """The `count` likeliest tokens and their logprobs."""
        places = range(self._start, self._start + min(count, self.size))
        others = [token for at in places if (token := at % self.size) not in self.favourites]
        return [*self.favourites, *others][:count], self._by_rank[:count]

    def _place(self, token: int) -> int:
        return (token - self._start) % self.size


@lru_cache(maxsize=16)
def _zipf(size: int, steepness: float) -> array[float]:
    log_total = math.log(math.fsum(rank**-steepness for rank in range(1, size + 1)))
    return array("f", [-steepness * math.log(rank) - log_total for rank in range(1, size + 1)])
