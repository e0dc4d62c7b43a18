"""The orders that stand, and what they do to a call."""

import time
from dataclasses import dataclass

import anyio

from chaos.toolserver.messages import ToolOrder

MAX_ORDERS = 64
_POLL = 0.05


@dataclass
class Standing:
    order: ToolOrder
    until: float
    struck: int = 0

    @property
    def has_lapsed(self) -> bool:
        return time.monotonic() >= self.until

    async def hold(self, seconds: float) -> None:
        """Waits that long, or until the order is lifted."""
        with anyio.move_on_after(seconds):
            while not self.has_lapsed:  # noqa: ASYNC110
                await anyio.sleep(_POLL)


class ActiveFaults:
    def __init__(self) -> None:
        self._orders: dict[str, Standing] = {}

    def take(self, order: ToolOrder) -> None:
        """Raises ValueError when too many stand."""
        if replaced := self._orders.pop(order.key, None):
            replaced.until = 0
        if order.act == "behave":
            return
        if len(self.standing()) >= MAX_ORDERS:
            raise ValueError(f"At most {MAX_ORDERS} orders can stand at once.")
        self._orders[order.key] = Standing(order, time.monotonic() + order.lapses_in)

    def standing(self) -> list[Standing]:
        self._orders = {key: one for key, one in self._orders.items() if not one.has_lapsed}
        return list(self._orders.values())

    def struck(self) -> dict[str, int]:
        return {one.order.key: one.struck for one in self.standing()}
