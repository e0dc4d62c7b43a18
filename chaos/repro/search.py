"""Searches for a small part of a list that still does what the whole does."""

from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")
Test = Callable[[list[T]], Awaitable[bool]]


async def delta_debug(items: list[T], test: Test[T], least: int = 0) -> list[T]:
    """Zeller's ddmin: no single item of the result can go. It keeps at least `least`."""
    if items and not least and await test([]):
        return []
    count = 2
    while len(items) > 1:
        cuts = [len(items) * index // count for index in range(count + 1)]
        parts = [items[start:end] for start, end in pairwise(cuts)]
        rests = [items[:start] + items[end:] for start, end in pairwise(cuts)] if count > 2 else []
        # The rests are tried from the back, where the unlikeliest are.
        for index, smaller in enumerate([*parts, *reversed(rests)]):
            if await test(smaller):
                items, count = smaller, 2 if index < count else count - 1
                break
        else:
            if count >= len(items):
                break
            count = min(2 * count, len(items))
        count = min(count, max(2, len(items)))
    return items


async def build_up(items: list[T], test: Test[T], least: int = 0) -> list[T]:
    """For a test that costs a restart only when it holds.

    It adds items one by one until the test holds. The last one is then needed, and the search
    starts again among those before it. So it holds at most once for each item that is needed, and
    once more.
    """
    needed: list[T] = []
    while items:
        size = 0 if len(needed) >= least else 1
        while size < len(items) and not await test(items[:size] + needed):
            size += 1
        if not size:
            break
        items, needed = items[: size - 1], [items[size - 1], *needed]
    return needed
