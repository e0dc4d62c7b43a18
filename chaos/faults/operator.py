"""Faults that call vLLM's routes for operators. Pauses and adapters build on them."""

from collections.abc import Callable
from typing import ClassVar

import anyio

from chaos.checks import operator_actions as kinds
from chaos.core.findings import FindingKind
from chaos.events import ActionFailed
from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.faults.controls import ABORT
from chaos.faults.own_streams import OwnStreams, own_streams
from chaos.scenario import Duration, FaultChoice
from chaos.state.symptoms import is_from_gateway
from chaos.target.api import Reply
from chaos.target.guardian import Post, SendPosts
from chaos.util import clock

# Seconds for each call that undoes one. Healing as a whole has a limit too.
UNDO_LIMIT = 25.0
_RETRY = 0.5


class UndoError(Exception):
    """The server may still be as the fault left it."""


class OperatorFault(ScheduledFault):
    routes: ClassVar[tuple[str, ...]]
    remedy: ClassVar[str] = "Start vLLM with VLLM_SERVER_DEV_MODE=1"

    class Options(ScheduledFault.Options, frozen=True):
        # A large model takes a minute to leave the GPU.
        timeout: Duration = Duration(180)

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        self._began = clock.now()

    def why_unavailable(self, reach: FaultContext) -> str | None:
        if missing := [route for route in self.routes if route not in reach.controls.routes]:
            gateway = "if a gateway hides the route, pass --direct-url"
            return f"The server has no {missing[0]}. {self.remedy}; {gateway}."
        return reach.controls.obstacle

    async def call(self, reach: FaultContext, post: Post) -> Reply:
        """A 4xx means that it did not act. Any other failure is the server's."""
        reply = await reach.api.operate(post.path, post.body, self.options.timeout)
        if 400 <= (reply.status or 0) < 500 or reply.failure == "shortage":
            raise MissedError(f"POST {post.path} got: {reply}")
        self.require_success(reach, post, reply)
        return reply

    def require_success(self, reach: FaultContext, post: Post, reply: Reply) -> None:
        if not reply.ok:
            self.report(reach, kinds.CALL_FAILED, post.path, f"POST {post.path} got: {reply}")

    def report(self, reach: FaultContext, kind: FindingKind, path: str, evidence: str) -> None:
        route = path.partition("?")[0]
        reach.record(ActionFailed(clock.now(), self.name, kind.name, route, evidence, self._began))

    async def require_aborted(self, reach: FaultContext, streams: OwnStreams, path: str) -> None:
        if survivors := await streams.survivors():
            evidence = f"{survivors} of {len(streams.running)} streams outlived POST {path}."
            if await _has_several_api_servers(reach):
                evidence += " The server has several API servers."
            self.report(reach, kinds.NOT_ABORTED, path, evidence)


def entrust(reach: FaultContext, *posts: Post) -> Callable[[], None]:
    api = reach.api
    tls = api.endpoint.insecure, api.endpoint.ca_file
    return reach.guardian.entrust(SendPosts(api.direct_url, list(posts), api.headers, *tls))


async def _has_several_api_servers(reach: FaultContext) -> bool:
    if tree := reach.server.tree:
        return len(tree.with_role("api")) > 1
    # Together they publish the engines' figures, but none of a process.
    metrics = (await reach.api.operate("/metrics")).body
    return b"vllm:" in metrics and b"process_start_time_seconds" not in metrics


async def is_lost(reach: FaultContext) -> bool:
    """The server, or only the way to it."""
    health = await reach.api.operate("/health", timeout=5)
    return health.failure in ("refused", "cut") or health.status in (500, 503)


def is_loss_certain(reach: FaultContext) -> bool:
    """Only then has it taken with it what an operator did to the server."""
    return reach.server.is_launched or reach.server.has_exited


async def send_undoing(reach: FaultContext, post: Post, limit: float) -> Reply:
    """Outlasts a short break of a tunnel or gateway, which leaves the server as it was."""
    give_up_at = anyio.current_time() + UNDO_LIMIT
    while True:
        reply = await reach.api.operate(post.path, post.body, limit)
        is_cut_off = reply.failure not in (None, "timeout") or (
            reply.refusal and is_from_gateway(reply.status, reply.refusal)
        )
        if not is_cut_off or is_loss_certain(reach) or anyio.current_time() >= give_up_at:
            return reply
        await anyio.sleep(_RETRY)


class AbortRequests(OperatorFault):
    name = "abort-requests"
    summary = "Have the server abort every open request."
    routes = (ABORT,)
    excuses = ("abort",)

    async def inject(self, reach: FaultContext) -> str:
        async with own_streams(reach) as streams:
            if (await self.call(reach, Post(ABORT))).ok:
                await self.require_aborted(reach, streams, ABORT)
        return f"every open request, {len(streams.running)} streams of its own among them"
