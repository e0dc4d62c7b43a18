"""Faults that the load carries out on all of its open requests at once."""

from collections.abc import Callable
from itertools import count
from typing import ClassVar

import anyio

from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.reach import Reach
from chaos.wire import Act, Order, OrderDone

_PATIENCE = 10.0
_RETRY = 0.1


class LoadOrders:
    def __init__(self, send: Callable[[Order], None]) -> None:
        self._send = send
        self._numbers = count(1)
        self._waiting: dict[int, anyio.Event] = {}
        self._struck: dict[int, int] = {}

    async def give(self, fault: str, act: Act, seconds: float) -> int:
        """How many requests it struck."""
        order = Order(next(self._numbers), fault, act, seconds)
        done = self._waiting[order.number] = anyio.Event()
        try:
            self._send(order)
            await done.wait()
            return self._struck.pop(order.number)
        finally:
            del self._waiting[order.number]

    def note_done(self, reply: OrderDone) -> None:
        if done := self._waiting.get(reply.number):
            self._struck[reply.number] = reply.struck
            done.set()


class MassFault(ScheduledFault):
    act: ClassVar[Act]
    # It touches only our own connections.
    disruptive = False

    async def inject(self, reach: Reach) -> str:
        orders, seconds = reach.find(LoadOrders), float(self.choice.lasts or self.lasts)
        with anyio.move_on_after(_PATIENCE):
            while orders:
                if struck := await orders.give(self.name, self.act, seconds):
                    return f"{struck} open requests"
                await anyio.sleep(_RETRY)
        raise MissedError("No request was open.")
