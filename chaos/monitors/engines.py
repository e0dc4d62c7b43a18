"""Under data parallelism, notices one engine that hangs while the others keep the server alive.

An engine that does no work may only have none to do, so it is asked for some.
"""

from collections.abc import Callable

import anyio

from chaos.events import EngineGauges
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.recorder import Recorder, next_tick
from chaos.scenario import Timeouts
from chaos.state.stalls import shows_work
from chaos.target.api import ServerApi
from chaos.util import clock

_TICK = 0.5
_QUIET_UNDER_LOAD, _QUIET_WHEN_IDLE = 2.0, 30.0
_HEALTH_GENERATE, _RANK_HEADER = "/health_generate", "X-data-parallel-rank"
_HEALTH_LIMIT = 2.0


async def silent_ranks(api: ServerApi) -> list[str] | None:
    """The engines that do not answer /health_generate. None if the route says nothing of them."""
    reply = await api.operate(f"{_HEALTH_GENERATE}?timeout_s={_HEALTH_LIMIT:g}")
    said = reply.json()
    if said.get("reason") == "probe_timeout" and isinstance(said.get("engine_ranks"), list):
        return [str(rank) for rank in said["engine_ranks"] if isinstance(rank, int)]
    return [] if reply.ok else None


class EngineMonitor:
    def __init__(
        self,
        api: ServerApi,
        recorder: Recorder,
        liveness: LivenessState,
        timeouts: Timeouts,
        is_on_duty: Callable[[], bool],
    ) -> None:
        self._api = api
        self._recorder = recorder
        self._liveness = liveness
        self._timeouts = timeouts
        self._is_on_duty = is_on_duty
        self._gauges: dict[str, EngineGauges] = {}
        # By rank: when it last worked or answered.
        self._alive_at: dict[str, float] = {}
        self._asked: set[str] = set()

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            while True:
                await next_tick(2 * _TICK)
                self._read_gauges()
                for rank in self._gauges.keys() - self._asked:
                    if self._is_quiet(rank):
                        self._asked.add(rank)
                        group.start_soon(self._examine, rank)

    def _read_gauges(self) -> None:
        sample, before = self._recorder.state.sample, self._gauges
        self._gauges = sample.engines if sample and self._is_on_duty() else {}
        for rank, gauges in self._gauges.items():
            if rank not in before or shows_work(before[rank], gauges):
                self._alive_at[rank] = clock.now()

    def _is_quiet(self, rank: str) -> bool:
        gauges, liveness = self._gauges[rank], self._liveness
        # The gauges of a hung engine stand still, and do not count the requests sent to it since.
        may_have_work = liveness.in_flight or liveness.in_doubt or gauges.running or gauges.waiting
        is_urgent = may_have_work or liveness.silences
        limit = min(_QUIET_UNDER_LOAD, self._timeouts.stall / 4) if is_urgent else _QUIET_WHEN_IDLE
        return clock.now() - self._alive_at[rank] > limit

    async def _examine(self, rank: str) -> None:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._ask, rank)
                await self._wait_out_silence(rank)
                group.cancel_scope.cancel()
        finally:
            self._asked.discard(rank)
            self._liveness.silences.pop(rank, None)

    async def _ask(self, rank: str) -> None:
        """A release may ignore the header, and an engine that only idles passes the route."""
        await self._api.one_token(None, headers={_RANK_HEADER: rank})
        while rank in (await silent_ranks(self._api) or ()):
            await anyio.lowlevel.checkpoint()
        self._alive_at[rank] = clock.now()

    async def _wait_out_silence(self, rank: str) -> None:
        since, timeouts, silent_for = self._alive_at[rank], self._timeouts, 0.0
        may_compile = self._recorder.state.is_warming_up(since)
        limit = max(timeouts.stall, timeouts.slow_start_limit * may_compile)
        while self._alive_at[rank] == since and rank in self._gauges and self._is_on_duty():
            if silent_for >= limit and (working := self._working_since(clock.now() - limit / 2)):
                await self._report(rank, since, silent_for, working)
            # Counted in ticks, so that time in which we did not run is left out.
            await anyio.sleep(_TICK)
            silent_for += _TICK
            if self._alive_at[rank] == since:
                self._liveness.silences[rank] = since

    def _working_since(self, since: float) -> list[str]:
        """If none is, the whole server hangs, which is for the liveness monitor."""
        return [rank for rank in sorted(self._gauges) if self._alive_at[rank] > since]

    async def _report(self, rank: str, since: float, silent_for: float, working: list[str]) -> None:
        gauges, named = self._gauges[rank], await silent_ranks(self._api)
        if self._alive_at[rank] != since or not self._is_on_duty():
            return
        if named and rank not in named:
            self._alive_at[rank] = clock.now()  # Its request went to one of those.
            return
        detail = (
            f"Engine {rank} did no work and gave no token in {silent_for:g} s, while engine "
            f"{', '.join(working)} went on. Its gauges stand at {gauges.running or 0:.0f} running "
            f"and {gauges.waiting or 0:.0f} waiting."
        )
        if named is not None:
            detail += f" {_HEALTH_GENERATE} {'names it too' if named else 'says 200'}."
        self._recorder.sign("hang", detail, since, engines=named or [rank])
