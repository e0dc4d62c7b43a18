"""What the faults of the tool server share."""

import secrets
from contextlib import suppress
from typing import ClassVar

import anyio

from chaos.events import Harm
from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.scenario import Duration, FaultChoice
from chaos.toolserver.handle import ControlError, ToolServer
from chaos.toolserver.messages import LONGEST_ORDER, Act, Order

# How long a fault waits for a call to strike.
PATIENCE = 30.0
_POLL = 0.1
NO_TOOL_SERVER = "It needs the mcp workload, with a launched `vllm serve` or with --tool-server."


class ToolFault(ScheduledFault):
    """The request whose call is struck may fail, but it must end and its session must close."""

    act: ClassVar[Act]
    # What happened to the call, to follow "A tool call".
    effect: ClassVar[str]
    excuses: tuple[Harm, ...] = ("error", "cut")
    excuses_only = ("mcp",)
    lasts = Duration(5)

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        self._key = secrets.token_hex(8)

    def why_unavailable(self, reach: FaultContext) -> str | None:
        if reach.find(ToolServer) is None:
            return NO_TOOL_SERVER
        return None

    def delay(self) -> float:
        return 0.0

    async def inject(self, reach: FaultContext) -> str:
        tools = reach.find(ToolServer)
        assert tools is not None
        lapses_in = min(LONGEST_ORDER, PATIENCE + (self.choice.lasts or self.lasts))
        try:
            await tools.give(Order(self._key, self.act, self.name, lapses_in, self.delay()))
            with anyio.move_on_after(PATIENCE):
                while not (await tools.read()).struck.get(self._key):  # noqa: ASYNC110
                    await anyio.sleep(_POLL)
                return f"A tool call {self.effect}."
        except ControlError as error:
            raise MissedError(str(error)) from None
        raise MissedError(f"No call reached the tool server in {PATIENCE:g} s.")

    async def heal(self, reach: FaultContext) -> None:
        tools = reach.find(ToolServer)
        assert tools is not None
        # An order also ends with the tool server, or by itself.
        with suppress(ControlError):
            await tools.give(Order(self._key, "behave"))
