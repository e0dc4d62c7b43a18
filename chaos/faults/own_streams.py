"""Long streams that a fault opens in order to see whether they are aborted."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio

from chaos.faults.base import MissedError
from chaos.faults.context import FaultContext
from chaos.protocol import Reader
from chaos.target.models import choose_model
from chaos.util import clock

# Each has a connection of its own, so together they reach more than one API server.
# One server would accept all of a burst.
_STREAMS, _APART = 12, 0.03
_MAX_TOKENS, _USUAL_CONTEXT = 4096, 2048
_POLL, _START_LIMIT, _END_LIMIT = 0.1, 5.0, 20.0
# Tokens that were made before the abort arrive within this time. A backlog ends with the abort.
_GRACE, _CLEARLY_RUNNING = 1.0, 3.0


@dataclass
class _Stream:
    reader: Reader | None = None
    has_ended: bool = False

    @property
    def last_token(self) -> float:
        return self.reader.token_times[-1] if self.reader and self.reader.token_times else 0.0

    @property
    def ran_to_its_end(self) -> bool:
        choices = self.reader.answer().choices if self.reader else []
        return any(choice.finish_reason in ("length", "stop") for choice in choices)


@dataclass
class OwnStreams:
    # Those that were generating when the fault acted.
    running: list[_Stream] = field(default_factory=list)

    async def survivors(self) -> int:
        """Call it as soon as the server has confirmed the abort."""
        aborted_at = clock.now()
        for _ in range(round(_END_LIMIT / _POLL)):
            still_open = [stream for stream in self.running if not stream.has_ended]
            if all(stream.last_token > aborted_at + _CLEARLY_RUNNING for stream in still_open):
                break
            await anyio.sleep(_POLL)
        await anyio.sleep(_GRACE if still_open else 0)
        return sum(
            not stream.has_ended
            or (stream.ran_to_its_end and stream.last_token > aborted_at + _GRACE)
            for stream in self.running
        )


@asynccontextmanager
async def own_streams(reach: FaultContext, wanted: bool = True) -> AsyncIterator[OwnStreams]:
    """A pooling model has no streams, and on a paused server they would never start."""
    api = reach.api
    if not (wanted and api.generates) or reach.controls.suspensions:
        yield OwnStreams()
        return
    listing = await api.operate("/v1/models")
    context = choose_model(listing, api.model)[1] if listing.ok else None
    budget = min(_MAX_TOKENS, (context or _USUAL_CONTEXT) // 2)

    async def follow(stream: _Stream) -> None:
        await api.follow_long_answer(budget, lambda reader: setattr(stream, "reader", reader))
        stream.has_ended = True

    streams, missed = [_Stream() for _ in range(_STREAMS)], None
    async with anyio.create_task_group() as group:
        for stream in streams:
            group.start_soon(follow, stream)
            await anyio.sleep(_APART)
        for _ in range(round(_START_LIMIT / _POLL)):
            await anyio.sleep(_POLL)
            if all(stream.last_token or stream.has_ended for stream in streams):
                break
        try:
            yield OwnStreams([one for one in streams if one.last_token and not one.has_ended])
        except MissedError as error:
            missed = error  # Raised here, it would come out inside a group.
        group.cancel_scope.cancel()
    if missed:
        raise missed
