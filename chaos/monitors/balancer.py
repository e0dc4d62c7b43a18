"""Notices that /metrics does not cover every server behind the URL."""

from collections.abc import Iterable
from itertools import pairwise

import anyio

from chaos.events import SAME_START, ServerSample
from chaos.monitors.metrics import sample_metrics
from chaos.target.api import ServerApi

# A balancer that picks at random between two would go unnoticed about once in a million.
_SCRAPES, _REQUESTS = 20, 20
_LOOKS, _LOOK = 25, 0.2


def are_of_several_servers(samples: Iterable[ServerSample]) -> bool:
    """One server keeps its start time, and its counters never fall."""
    return any(
        abs((later.started or 0) - (earlier.started or 0)) >= SAME_START
        or (later.generated_tokens or 0) < (earlier.generated_tokens or 0)
        or (later.prompt_tokens or 0) < (earlier.prompt_tokens or 0)
        for earlier, later in pairwise(s for s in samples if s.running is not None)
    )


async def scrapes_are_balanced(api: ServerApi) -> bool:
    return are_of_several_servers(
        filter(None, [await sample_metrics(api) for _ in range(_SCRAPES)])
    )


async def requests_go_elsewhere(api: ServerApi, timeout: float) -> bool:
    """Whether the server behind /metrics counts fewer tokens than the URL gives us."""

    async def counted() -> float | None:
        if (sample := await sample_metrics(api)) is None:
            return None
        return sample.generated_tokens if api.generates else sample.prompt_tokens

    if (before := await counted()) is None:
        return False
    answered = 0

    async def ask() -> None:
        nonlocal answered
        reply = await api.long_answer(1, stream=False, direct=False)
        answered += reply.ok

    with anyio.move_on_after(timeout):
        # In pairs, for a balancer that prefers whichever replica is idle.
        for _ in range(_REQUESTS // 2):
            async with anyio.create_task_group() as group:
                group.start_soon(ask)
                group.start_soon(ask)
    for _ in range(_LOOKS):
        if (after := await counted()) is None or after >= before + answered:
            return False
        await anyio.sleep(_LOOK)
    return True
