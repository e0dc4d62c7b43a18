"""At a quiet point, shows that the server has let go of every request, and lets go of a new one.

Waiting for idleness alone would prove little: a short request that was never aborted soon ends by
itself. So one long request is dropped on purpose.
"""

import anyio

from chaos.events import Drop, QuietPoint, ServerSample, Skipped
from chaos.monitors.balancer import (
    are_of_several_servers,
    requests_go_elsewhere,
    scrapes_are_balanced,
)
from chaos.monitors.log import LogMonitor
from chaos.monitors.logged_gauges import drop_and_read_the_log
from chaos.monitors.metrics import sample_metrics
from chaos.monitors.recorder import Recorder
from chaos.state.symptoms import SHED, is_from_gateway, is_shedding
from chaos.target.api import Reply, ServerApi
from chaos.util import clock

_LOOK = 0.2
_LONGEST_ANSWER = 4096
_START_LIMIT = 5.0
# With several engines, one token would refresh the gauges of only one.
_REFRESHING_TOKENS = 8
_QUEUE_TRIES, _CLOSE = 8, {"Connection": "close"}
# A server that is this fast may finish the long request before it can notice the drop.
_NOTICE = 1.0
_UNPROVEN = (
    "A long request ended before it could be dropped, so only idleness was checked. "
    "The server must honour ignore_eos, and take over a second for the answer."
)
_BALANCED = (
    "It can't be made behind a balancer, since /metrics does not show the one server that gets "
    "our requests. Name each replica with --direct-url."
)


class _Trail:
    # How often new prompts came in while we sent none.
    arrivals = 0
    is_generating = False


class IdleProbe:
    def __init__(
        self,
        api: ServerApi,
        recorder: Recorder,
        context_length: int,
        is_ours: bool,
        log: LogMonitor | None = None,
    ) -> None:
        """`is_ours`: we launched the server, so nobody else is expected to use it."""
        self._api = api
        self._log = log
        self._recorder = recorder
        self._history = recorder.history
        self._budget = min(_LONGEST_ANSWER, context_length - 64)
        self._is_ours = is_ours
        self._idle_kv = 0.0
        self._is_shared = False
        self._has_tried_a_drop = self._is_balanced = False
        # Those of the proof in hand.
        self._samples: list[ServerSample] = []

    async def take_baseline(self) -> None:
        """Before any load."""
        sample = await sample_metrics(self._api)
        if sample and sample.running is not None:
            self._idle_kv = 1.0
            sample, _ = await self._await_rest(0, limit=5)
            self._is_shared = sample is None or _load(sample) > 0
            self._idle_kv = (sample and sample.kv_usage) or 0.0

    async def prove(self, with_drops: bool) -> None:
        """Nothing of the load may be in flight."""
        drops: tuple[Drop, ...] = ("stream", "plain") if with_drops and self._api.generates else ()
        if not self._history.sources.sees("metrics"):
            await self._prove_from_the_log(drops)
            return
        if self._is_shared:
            self._recorder.record(QuietPoint(clock.now(), "shared"))
        elif not self._is_balanced:
            await self._prove_from_metrics(drops)

    async def _prove_from_metrics(self, drops: tuple[Drop, ...]) -> None:
        lifetime, self._samples = self._history.lifetime, []
        is_balanced = await scrapes_are_balanced(self._api)
        if not is_balanced and (self._api.has_direct_url or not self._is_ours):
            limit = self._history.scenario.timeouts.idle
            is_balanced = await requests_go_elsewhere(self._api, limit)
        points = [] if is_balanced else await self._quiet_points(drops)
        # A server that was lost meanwhile has a finding of its own.
        if not (self._history.is_serving and self._history.lifetime == lifetime):
            return
        if is_balanced or are_of_several_servers(self._samples):
            self._is_balanced = True
            self._recorder.record(Skipped(clock.now(), "check", "abort", _BALANCED))
            return
        for point in filter(None, points):
            self._recorder.record(point)
        if len(points) > 1 and not self._has_tried_a_drop:
            self._has_tried_a_drop = True
            if points[1] is None:
                self._recorder.record(Skipped(clock.now(), "check", "abort", _UNPROVEN))

    async def _sample(self) -> ServerSample | None:
        if sample := await sample_metrics(self._api):
            self._samples.append(sample)
        return sample

    async def _quiet_points(self, drops: tuple[Drop, ...]) -> list[QuietPoint | None]:
        point = await self._judge_rest(0)
        if point and point.state == "idle" and await self._queue_stays_full():
            point.state, point.waited = "queue-full", clock.now() - point.at
        points = [point]
        for drop in drops:
            if point is None or point.state != "idle":
                break
            point = await self._drop(drop, direct=False)
            if point and point.state == "busy" and self._api.has_direct_url:
                control = await self._drop(drop, direct=True)
                point.aborts_directly = control is not None and control.state == "idle"
            points.append(point)
        return points

    async def _queue_stays_full(self) -> bool:
        """The server is idle, and gets one request at a time."""
        limit = self._history.scenario.timeouts.idle
        deadline = clock.now() + limit
        # Only some of several API servers may be stuck.
        tries = _QUEUE_TRIES if self._history.requests.symptoms["rejected", SHED] else 1
        while True:
            replies = [await self._api.one_token(limit, headers=_CLOSE) for _ in range(tries)]
            sample = await self._sample()
            if not any(map(_says_queue_is_full, replies)) or sample is None or _load(sample):
                return False
            if clock.now() > deadline:
                return True
            tries = _QUEUE_TRIES
            await anyio.sleep(_LOOK)

    async def _prove_from_the_log(self, drops: tuple[Drop, ...]) -> None:
        if not (self._log and self._is_ours):
            return
        lifetime = self._history.lifetime
        for drop in drops:
            point = await drop_and_read_the_log(self._api, self._log, drop, self._budget)
            if not (point and self._history.is_serving and self._history.lifetime == lifetime):
                return
            self._recorder.record(point)
            if point.state != "idle":
                return

    async def _drop(self, drop: Drop, direct: bool) -> QuietPoint | None:
        """None if the long request never ran, or ended too soon. That proves nothing."""
        before = await self._sample()
        if before is None:
            return None
        is_running = False

        async def ask() -> None:
            await self._api.long_answer(self._budget, drop == "stream", direct)
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(ask)
            with anyio.move_on_after(_START_LIMIT):
                while not is_running:
                    await anyio.sleep(_LOOK / 4)
                    now = await self._sample()
                    is_running = now is not None and (now.running or 0) > (before.running or 0)
            group.cancel_scope.cancel()
        point = await self._judge_rest(_load(before)) if is_running else None
        if point and point.sample:
            point.drop = drop
            ran_to_its_end = _between(before, point.sample) >= 0.9 * self._budget
            if point.state == "idle" and ran_to_its_end:
                if point.waited <= _NOTICE + 2 * _LOOK:
                    return None
                point.state = "busy"
        return point

    async def _judge_rest(self, load: float) -> QuietPoint | None:
        began, first = clock.now(), await self._sample()
        last, trail = await self._await_rest(load, self._history.scenario.timeouts.idle)
        if first is None or last is None:
            return None
        point = QuietPoint(clock.now(), "idle", clock.now() - began, _between(first, last), last)
        if trail is None:
            return point
        if not self._is_ours and trail.arrivals > 1:
            point.state = "shared"
        elif _load(last) > load or trail.is_generating:
            point.state = "busy"
        else:
            point.state = "kv-held"
        return point

    async def _await_rest(
        self, load: float, limit: float
    ) -> tuple[ServerSample | None, _Trail | None]:
        """The last sample, and what kept the server from rest if it never came to it."""
        deadline, trail, tokens = clock.now() + limit, _Trail(), 1
        while True:
            # The gauges can stand still after a mass abort, until the engine takes another step.
            async with anyio.create_task_group() as group:
                for _ in range(tokens):
                    group.start_soon(self._api.one_token, limit)
            await anyio.sleep(_LOOK / 4)
            before = await self._sample()
            await anyio.sleep(_LOOK)
            after = await self._sample()
            if before is None or after is None or not self._history.is_serving:
                return None, trail
            trail.is_generating = _between(before, after) > 0
            trail.arrivals += after.prompt_tokens != before.prompt_tokens
            # With another request left running, only the count can tell.
            is_still = not trail.is_generating and (after.kv_usage or 0) <= self._idle_kv
            if _load(after) <= load and (load or is_still):
                return after, None
            if clock.now() > deadline:
                return after, trail
            tokens = _REFRESHING_TOKENS if clock.now() > deadline - limit / 2 else 1


def _says_queue_is_full(reply: Reply) -> bool:
    """A 429 may be a rate limit, which needs no load to hold."""
    is_shed = reply.status == 503 and is_shedding(reply.status, reply.error)
    return is_shed and not is_from_gateway(reply.status, reply.error)


def _load(sample: ServerSample) -> float:
    return (sample.running or 0) + (sample.waiting or 0)


def _between(earlier: ServerSample, later: ServerSample) -> float:
    return (later.generated_tokens or 0) - (earlier.generated_tokens or 0)
