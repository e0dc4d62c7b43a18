"""Faults of the tool server."""

import secrets
from contextlib import suppress
from typing import ClassVar

import anyio

from chaos.events import Harm
from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.scenario import Duration, FaultChoice
from chaos.toolserver.handle import ControlError, LaunchedToolServer, ToolServer
from chaos.toolserver.messages import LONGEST_ORDER, ToolAct, ToolOrder

# How long a fault waits for a call to strike.
PATIENCE = 30.0
_POLL = 0.1
NO_TOOL_SERVER = "It needs the mcp workload, with a launched `vllm serve` or with --tool-server."


class ToolFault(ScheduledFault):
    """The request whose call is struck may fail, but it must end and its session must close."""

    act: ClassVar[ToolAct]
    # What happened to the call, to follow "A tool call".
    effect: ClassVar[str]
    excuses: tuple[Harm, ...] = ("error", "cut")
    excuses_only = ("mcp",)
    lasts = Duration(5)

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        self._key = secrets.token_hex(8)

    def why_unavailable(self, reach: FaultContext) -> str | None:
        return None if reach.find(ToolServer) else NO_TOOL_SERVER

    def delay(self) -> float:
        return 0.0

    async def inject(self, reach: FaultContext) -> str:
        tools = reach.require(ToolServer)
        lapses_in = min(LONGEST_ORDER, PATIENCE + (self.choice.lasts or self.lasts))
        try:
            await tools.give(ToolOrder(self._key, self.act, self.name, lapses_in, self.delay()))
            with anyio.move_on_after(PATIENCE):
                while not (await tools.read()).struck.get(self._key):  # noqa: ASYNC110
                    await anyio.sleep(_POLL)
                return f"A tool call {self.effect}."
        except ControlError as error:
            raise MissedError(str(error)) from None
        raise MissedError(f"No call reached the tool server in {PATIENCE:g} s.")

    async def heal(self, reach: FaultContext) -> None:
        # An order also ends with the tool server, or by itself.
        with suppress(ControlError):
            await reach.require(ToolServer).give(ToolOrder(self._key, "behave"))


class FailToolCalls(ToolFault):
    name = "fail-tool-calls"
    summary = "Answer tool calls with errors: a JSON-RPC error and an error result, in turn."
    act = "fail"
    effect = "got an error"


class SlowToolServer(ToolFault):
    name = "slow-tool-server"
    summary = "Answer every tool call late."
    act = "delay"
    effect = "was delayed"
    # A late answer is still an answer, so no error is excused.
    excuses = ("stall",)
    lasts = Duration(10)

    class Options(ToolFault.Options, frozen=True):
        delay: Duration = Duration(2)

    def delay(self) -> float:
        return min(LONGEST_ORDER, float(self.options.delay))


class StallToolServer(ToolFault):
    name = "stall-tool-server"
    summary = "Answer no tool call until the fault is over."
    act = "stall"
    effect = "was held"
    excuses = ("error", "cut", "stall")
    lasts = Duration(10)


class DropToolSession(ToolFault):
    name = "drop-tool-session"
    summary = "Cut an MCP session's stream in the middle of a call."
    act = "drop"
    effect = "lost its session"
    lasts = Duration(2)


class KillToolServer(ToolFault):
    name = "kill-tool-server"
    summary = "SIGKILL the tool server in the middle of a call, then start it again."
    # Holding a call first makes sure that there is one to lose.
    act = "stall"
    effect = "was held"
    lasts = Duration(2)
    _has_killed = False

    def why_unavailable(self, reach: FaultContext) -> str | None:
        if reach.find(LaunchedToolServer) is None:
            return (
                "It needs a tool server that the soak starts: choose the mcp workload, and launch "
                "`vllm serve` without --tool-server."
            )
        return None

    async def inject(self, reach: FaultContext) -> str:
        await super().inject(reach)
        reach.require(LaunchedToolServer).kill()
        self._has_killed = True
        return "SIGKILL to the tool server, in the middle of a call."

    async def heal(self, reach: FaultContext) -> None:
        if self._has_killed:
            await reach.require(LaunchedToolServer).start()
        else:
            await super().heal(reach)
