"""Faults that strike one request. It is a long one of their own, so they excuse no other."""

import secrets
from dataclasses import dataclass

import anyio

from chaos.events import VictimFate
from chaos.faults.base import MissedError
from chaos.faults.context import FaultContext
from chaos.faults.probed import ExceptionName, ProbeFault
from chaos.faults.tool_server import NO_TOOL_SERVER
from chaos.scenario import FaultChoice
from chaos.target.api import Reply, ServerApi
from chaos.target.models import choose_model
from chaos.target.probe import ProbeError, ProbeLine
from chaos.toolserver.handle import ToolServer
from chaos.util import clock
from chaos.workloads.base import RESPONSES

_POLL = 0.1
_START_LIMIT = 60.0
# How long the server has to let go, and how long it must then stay so.
RELEASE_LIMIT, _STILL_FOR = 5.0, 0.5
# An abort has reached the engine by then, so a victim that runs out later was never aborted.
_ABORT_GRACE = 1.0
_MAX_TOKENS, _USUAL_CONTEXT = 8192, 2048


@dataclass
class VictimState:
    # The API server that has the request, once one has.
    line: ProbeLine | None = None
    arrived: bool = False
    streaming: bool = False
    struck: bool = False
    ended: bool = False
    held: bool = False
    tokens: int = 0


class VictimFault(ProbeFault):
    role = "api"
    disruptive = False
    streamed = True

    def why_unavailable(self, reach: FaultContext) -> str | None:
        too_brief = "It needs a long request, and a pooling model answers in one step."
        return super().why_unavailable(reach) or (None if reach.api.generates else too_brief)

    async def ask(self, api: ServerApi, marker: str, tokens: int) -> Reply:
        """Sends the victim. The probe knows it by its header, and the engine by its id."""
        return await api.long_answer(tokens, self.streamed, True, {"X-Request-Id": marker})

    async def hit(self, line: ProbeLine, marker: str) -> None:
        """The order has the fault's name, unless this is overridden."""
        await line.ask(self.name, marker=marker)

    async def inject_through_probe(self, reach: FaultContext) -> str:
        self._marker = f"chaos-victim-{secrets.token_hex(8)}"
        self._reply: Reply | None = None
        self._servers = await self.connect(reach, "api")
        self._workers = await self.connect(reach, "worker")
        for line in (*self._servers, *self._workers):
            await line.ask("expect", marker=self._marker)
        listing = await reach.api.get("/v1/models")
        context = choose_model(listing, reach.api.model)[1] if listing.ok else None
        self._budget = min(_MAX_TOKENS, (context or _USUAL_CONTEXT) // 2)
        outcome: VictimFate | Exception
        async with anyio.create_task_group() as group:
            group.start_soon(self._send, reach)
            try:
                outcome = await self._follow(await self._hit_once_running())
            except (MissedError, ProbeError) as error:
                outcome = error  # Raised here, it would come out inside a group.
            group.cancel_scope.cancel()
        if isinstance(outcome, Exception):
            raise outcome
        reach.record(outcome)
        kind = "streamed" if self.streamed else "non-streamed"
        return f"a {kind} request of its own, which got: {outcome.client_got or 'nothing'}"

    async def _send(self, reach: FaultContext) -> None:
        self._reply = await self.ask(reach.api, self._marker, self._budget)

    async def _look(self) -> VictimState:
        seen = VictimState()
        for line in self._servers:
            state = await line.ask("victim", marker=self._marker)
            if state["arrived"]:
                seen = VictimState(line, **state)
        counts = [await line.ask("tokens", marker=self._marker) for line in self._workers]
        seen.tokens = max(counts, default=0)
        return seen

    async def _hit_once_running(self) -> VictimState:
        deadline, was_hit = clock.now() + _START_LIMIT, False
        while clock.now() < deadline:
            reply, seen = self._reply, await self._look()
            if seen.struck:
                return seen
            if reply and not seen.arrived:
                raise MissedError(f"Its request did not reach the probe with its id ({reply}).")
            if reply:
                raise MissedError(f"Its request ended before it could be struck ({reply}).")
            is_generating = seen.tokens > 0 if self._workers else seen.held
            if seen.line and not was_hit and (seen.streaming if self.streamed else is_generating):
                await self.hit(seen.line, self._marker)
                was_hit = True
            else:
                await anyio.sleep(_POLL)
        raise MissedError(f"Its request got no token in {_START_LIMIT:g} s.")

    async def _follow(self, struck: VictimState) -> VictimFate:
        """Time is counted in polls, which leaves out any in which the server's loop was stuck."""
        seen, waited, moved_at = struck, 0.0, 0.0
        while waited < RELEASE_LIMIT:
            await anyio.sleep(_POLL)
            before, seen, waited = seen, await self._look(), waited + _POLL
            if seen.held or seen.tokens > before.tokens:
                moved_at = waited
            if self._reply and waited - moved_at >= _STILL_FOR:
                break
        ran_out = seen.tokens >= self._budget and moved_at > _ABORT_GRACE
        return VictimFate(
            clock.now(),
            self.name,
            streamed=self.streamed,
            client_got=str(self._reply) if self._reply else None,
            released=waited - moved_at >= _STILL_FOR and not ran_out,
            tokens_after=seen.tokens - struck.tokens if self._workers else None,
        )


class CancelRequestTask(VictimFault):
    name = "cancel-request-task"
    summary = "Cancel the ASGI task of one request, as a timeout in a middleware would."

    class Options(VictimFault.Options, frozen=True):
        streamed: bool = False

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        self.streamed = self.options.streamed


class CancelStreamTask(VictimFault):
    name = "cancel-stream-task"
    summary = "Cancel the child task that streams one response."


class RaiseInSend(VictimFault):
    name = "raise-in-send"
    summary = "Raise an exception inside the send of one streamed response."

    class Options(VictimFault.Options, frozen=True):
        exception: ExceptionName = "OSError"

    async def hit(self, line: ProbeLine, marker: str) -> None:
        await line.ask(RaiseInSend.name, marker=marker, exception=self.options.exception)


class RaiseInToolStream(RaiseInSend):
    name = "raise-in-tool-stream"
    summary = "Raise an exception inside the send of a streamed Response that has a tool session."

    def why_unavailable(self, reach: FaultContext) -> str | None:
        if reach.find(ToolServer) is None:
            return NO_TOOL_SERVER
        return super().why_unavailable(reach)

    async def ask(self, api: ServerApi, marker: str, tokens: int) -> Reply:
        body = {
            "input": "Repeat this word 200 times: fig",
            "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}],
            "request_id": f"resp_{marker}",
            "max_output_tokens": tokens,
            "store": False,
            "stream": True,
        }
        return await api.post(RESPONSES, body, None, True, {"X-Request-Id": marker})
