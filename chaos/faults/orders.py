"""Faults that the load carries out on all of its open requests at once."""

from collections.abc import Awaitable, Callable
from typing import ClassVar

import anyio

from chaos.core.recorded_request import Act
from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.wire import Order, OrderDone, WorkerReply

_PATIENCE = 10.0
_RETRY = 0.1


class LoadOrders:
    def __init__(self, ask: Callable[[Order], Awaitable[list[WorkerReply]]]) -> None:
        self._ask = ask

    async def give(self, fault: str, act: Act, seconds: float) -> int:
        """How many requests it struck."""
        replies = await self._ask(Order(0, fault, act, seconds))
        return sum(reply.struck for reply in replies if isinstance(reply, OrderDone))


class MassFault(ScheduledFault):
    act: ClassVar[Act]
    # It touches only our own connections.
    disruptive = False
    in_a_fleet = "router"

    async def inject(self, reach: FaultContext) -> str:
        orders, seconds = reach.find(LoadOrders), float(self.choice.lasts or self.lasts)
        with anyio.move_on_after(_PATIENCE):
            while orders:
                if struck := await orders.give(self.name, self.act, seconds):
                    return f"{struck} open requests"
                await anyio.sleep(_RETRY)
        raise MissedError("No request was open.")


class DropAll(MassFault):
    name = "drop-all"
    summary = "Reset every open request at the same moment, as a restarting proxy does."
    act = "rst"
    is_in_requests = True


class StallAllReaders(MassFault):
    name = "stall-all-readers"
    summary = "Stop reading every open response for a while. Each must still arrive whole."
    act = "stop-reading"
    lasts = 10.0
