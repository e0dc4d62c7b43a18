"""Decides whether the server lives. /health raises suspicion; a one-token request settles it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext

import anyio

from chaos.events import FaultFired, HealthyWhileSilent, ServerStall, SignalKind
from chaos.monitors.engines import EngineMonitor, silent_ranks
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.recorder import Recorder, next_tick
from chaos.scenario import Timeouts
from chaos.state.symptoms import is_from_gateway, is_shedding, tells_of_dead_engine
from chaos.target.api import Reply, ServerApi
from chaos.util import clock

_TICK = 0.5
_QUIET_UNDER_LOAD, _QUIET_WHEN_IDLE = 2.0, 30.0
# One bad answer may be that request's own bad luck.
_CONFIRMATIONS = 3
# No sound server keeps everyone waiting this long for a token.
_NOTABLE_SILENCE = 2.0
_HEALTH_SHOULD_KNOW = 10.0
_HEALTH_WHILE_FLOWING = 10.0


def sign_in(reply: Reply) -> SignalKind | None:
    """What a failed one-token request says about the server."""
    if reply.failure == "shortage":
        return None
    if reply.failure == "timeout":
        return "hang"
    if reply.failure:
        return "refused" if reply.failure in ("refused", "cut") else "unreachable"
    if is_from_gateway(reply.status, reply.error):
        return "gateway"
    if (reply.status or 0) >= 500 and not is_shedding(reply.status, reply.error):
        return "errors"
    return None


class LivenessMonitor:
    def __init__(
        self,
        api: ServerApi,
        recorder: Recorder,
        liveness: LivenessState,
        timeouts: Timeouts,
        on_answer: Callable[[float, float], None],
        pause_clock: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """`on_answer` gets the start and end of each one-token request that succeeded."""
        self._api = api
        self._recorder = recorder
        self._history = recorder.history
        self._liveness = liveness
        self._timeouts = timeouts
        self._on_answer = on_answer
        self._pause_clock = pause_clock
        self._asked_during: FaultFired | None = None
        self._health_at = 0.0

    async def run(self) -> None:
        parts = self._api, self._recorder, self._liveness, self._timeouts
        async with anyio.create_task_group() as group:
            group.start_soon(EngineMonitor(*parts, self._is_on_duty).run)
            await self._watch_the_server()

    async def _watch_the_server(self) -> None:
        while True:
            await next_tick(2 * _TICK)
            if not self._is_on_duty():
                await self._ask_a_silenced_server()
                continue
            unhealthy = await self._is_unhealthy()
            busy = self._liveness.in_flight or self._liveness.in_doubt
            # Well inside the stall timeout: an answer shows that a silent stream is stuck.
            limit = min(_QUIET_UNDER_LOAD, self._timeouts.stall / 4) if busy else _QUIET_WHEN_IDLE
            is_quiet = clock.now() - self._liveness.token_at > limit
            if unhealthy or is_quiet or self._liveness.is_token_wanted:
                await self._examine()

    async def _is_unhealthy(self) -> bool:
        now = clock.now()
        # While tokens flow it could raise no suspicion that would stand, and asking costs CPU.
        if now - self._liveness.token_at < _TICK and now < self._health_at + _HEALTH_WHILE_FLOWING:
            return False
        self._health_at = now
        health = await self._api.get("/health", timeout=2)
        if health.ok:
            self._recorder.note_source("health", True)
        return not health.ok and self._history.sources.sees("health")

    def _is_on_duty(self) -> bool:
        return self._history.is_serving and not self._silencing_fault()

    def _silencing_fault(self) -> FaultFired | None:
        """One that is meant to silence a server that lives on."""
        partial = self._history.load.excuses_only if self._history.load else {}
        for fault in self._history.faults.open:
            silences = {"stall", "unreachable"} & set(fault.excuses)
            if silences and not fault.lethal and fault.fault not in partial:
                return fault
        return None

    async def _ask_a_silenced_server(self) -> None:
        fault = self._silencing_fault()
        # /health is meant to say 200 during a pause, or a probe would restart the server.
        if not fault or fault is self._asked_during or {"unreachable", "paused"} & {*fault.excuses}:
            return
        # A slow reader goes on getting tokens that were made long ago.
        liveness = self._liveness
        worked_at = (
            liveness.engine_worked_at
            if self._history.sources.sees("metrics")
            else liveness.alive_at
        )
        silent_for = clock.now() - max(fault.at, worked_at)
        if silent_for >= _HEALTH_SHOULD_KNOW:
            self._asked_during = fault
            is_silent = (await self._api.one_token(timeout=1)).failure == "timeout"
            if (
                is_silent
                and (await self._api.get("/health", timeout=1)).ok
                and fault is self._silencing_fault()
            ):
                self._recorder.record(HealthyWhileSilent(clock.now(), fault.fault, silent_for))

    async def _examine(self) -> None:
        failing_since = None
        for _ in range(_CONFIRMATIONS):
            asked_at = clock.now()
            reply = await self._ask_for_a_token()
            if not self._is_on_duty():
                return
            kind = sign_in(reply)
            if kind is None:
                self._liveness.token_at = clock.now()
                if reply.ok:
                    self._on_answer(asked_at, clock.now())
                return
            failing_since = failing_since or clock.now()
            if kind == "hang" or tells_of_dead_engine(reply.error):
                break
            await anyio.sleep(_TICK)
        else:
            if self._liveness.token_at > asked_at:
                return
        assert kind is not None
        since = max(self._liveness.alive_at, self._history.up_since or 0) + 0.001
        # An idle server was last seen alive well before the fault that stopped it.
        since = max([since, *(fault.at for fault in self._history.faults.open if fault.lethal)])
        detail = f"A one-token request got: {reply}"
        sample = self._recorder.state.sample
        if (
            kind == "hang"
            and sample
            and sample.engines
            and (ranks := await silent_ranks(self._api))
        ):
            detail += f". /health_generate gets no answer from engine {', '.join(ranks)}."
        self._recorder.sign(kind, detail, since if kind == "hang" else failing_since)

    async def _ask_for_a_token(self) -> Reply:
        """Waits for as long as the server works for anyone: a long queue is not a hang."""
        replies: list[Reply] = []

        async def ask() -> None:
            alive_at = self._liveness.alive_at
            reply = await self._api.one_token(timeout=None)
            # A hung engine's queue fills up too, so a full one proves nothing until it moves.
            while self._tells_of_a_full_queue(reply) and self._liveness.alive_at == alive_at:
                await anyio.sleep(_TICK)
                reply = await self._api.one_token(timeout=None)
            replies.append(reply)
            answered.set()

        answered, silent_for = anyio.Event(), 0.0
        async with anyio.create_task_group() as group:
            group.start_soon(ask)
            while not (replies or silent_for) and self._is_on_duty():
                silent_for = await self._wait_out_silence(answered)
            group.cancel_scope.cancel()
        silence = f"no answer, and no token for anyone, in {silent_for:g} s"
        return replies[0] if replies else Reply(failure="timeout", detail=silence)

    async def _wait_out_silence(self, answered: anyio.Event) -> float:
        """How long it lasted if it is a hang, or 0 once there is a sign of life."""
        history, liveness, timeouts = self._history, self._liveness, self._timeouts
        alive_at, silent_for = liveness.alive_at, 0.0
        # Requests that were open have waited since the last token, and not since we asked.
        head_start = clock.now() - alive_at if liveness.in_flight or liveness.in_doubt else 0.0
        is_slow_start = self._recorder.state.is_warming_up(alive_at)
        # Without /metrics we cannot see the server working for others, so allow it longer.
        limit = timeouts.stall if history.sources.sees("metrics") else timeouts.first_token_limit
        with ExitStack() as stack:
            liveness.silences[None] = alive_at
            stack.callback(liveness.silences.pop, None, None)
            while liveness.alive_at == alive_at and not answered.is_set() and self._is_on_duty():
                is_struck = any(fault.lethal for fault in history.faults.open)
                may_compile = is_slow_start and not is_struck
                if silent_for >= max(limit, timeouts.slow_start_limit * may_compile):
                    return silent_for
                if may_compile and silent_for == _NOTABLE_SILENCE:
                    stack.enter_context(self._pause_clock())
                # Counted in ticks, so that time in which we did not run is left out.
                with anyio.move_on_after(_TICK):
                    await answered.wait()
                silent_for += _TICK
        if silent_for > _NOTABLE_SILENCE and self._is_on_duty():
            seconds = round(head_start + silent_for, 1)
            self._recorder.record(ServerStall(clock.now(), seconds, is_slow_start))
        return 0.0

    def _tells_of_a_full_queue(self, reply: Reply) -> bool:
        """Not a gateway's rate limit, which says nothing of the engine."""
        sample = self._recorder.state.sample if self._history.sources.sees("metrics") else None
        has_requests = sample is not None and bool(sample.running or sample.waiting)
        return has_requests and reply.status == 503 and is_shedding(reply.status, reply.error)
