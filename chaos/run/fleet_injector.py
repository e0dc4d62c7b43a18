"""Fires a fleet's faults on one replica at a time, and only while the fleet is whole."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import anyio

from chaos.events import NotRejoined
from chaos.faults import ScheduledFault
from chaos.faults.placement import FleetHandle, Replica, named_replicas, strikes_a_replica
from chaos.monitors.recorder import until
from chaos.monitors.routed import RoutedWork
from chaos.run.injector import Injector
from chaos.run.target_run import TargetRun
from chaos.target.router_api import RouterApi
from chaos.util import clock

_LOOK, _BACKLOG = 2.0, 1.0


class FleetInjector(Injector):
    def __init__(
        self,
        router: TargetRun,
        api: RouterApi,
        replicas: Sequence[TargetRun],
        work: Sequence[RoutedWork],
        handle: FleetHandle,
    ) -> None:
        """Fills `handle` with the replicas."""
        super().__init__(router.reach, router.recorder, router.clock, router.liveness)
        self._api, self._replicas, self._handle = api, replicas, handle
        # The one replica that is struck, once for each of its active faults.
        self._struck: list[Replica] = []
        self._restarts = 0
        self._pairs = list(zip(replicas, work, strict=True))
        # By replica: the lifetime in which the router was waited for in vain.
        self._left_out: dict[int, int] = {}
        for run, own in self._pairs:
            name, role, fire = run.settings.name, run.settings.role, partial(self._strike, run, own)
            handle.replicas.append(Replica(name, role or "", run.history, run.reach, fire))

    @property
    def awaits_a_restart(self) -> bool:
        return bool(self._restarts) or super().awaits_a_restart

    def _can_strike(self) -> bool:
        return super()._can_strike() and self._is_whole()

    def _is_whole(self) -> bool:
        return all(replica.history.is_serving for replica in self._replicas)

    async def gives_a_token(self) -> bool:
        await until(lambda: self._is_whole() and not self._restarts)
        if self._active:
            return True
        for run, work in self._pairs:
            await run.injector.gives_a_token()
            await self._await_rejoining(run, work, run.history.up_since or 0.0)
        return await super().gives_a_token() and self._is_whole()

    async def _fire(self, fault: ScheduledFault, place: int | None = None) -> None:
        restarts = fault.lethal or fault.in_a_fleet == "all"
        self._restarts += restarts
        try:
            if strikes_a_replica(fault):
                await self._fire_on_one(fault, place)
            else:
                await self._see_through(fault, place)
        finally:
            self._restarts -= restarts

    async def _fire_on_one(self, fault: ScheduledFault, place: int | None) -> None:
        """Each in turn. One that overlaps another fault joins it, to leave the rest whole."""
        named = named_replicas(fault, self._handle)
        able = [one for one in named if not fault.why_unavailable(one.reach)] or named
        able.sort(key=lambda one: one.history.faults_fired.total())
        able.sort(key=lambda one: one.history.faults_fired[fault.name])
        try:
            await until(lambda: not self._struck or self._struck[0] in able)
            self._struck.append(replica := (self._struck or able)[0])
            try:
                await replica.fire(fault, place)
            finally:
                self._struck.pop()
        finally:
            self._active -= 1

    async def _strike(
        self, run: TargetRun, work: RoutedWork, fault: ScheduledFault, place: int | None = None
    ) -> bool:
        async def await_rejoining() -> bool:
            # What was sent before, and waited in a frozen server's socket, arrives first.
            return await self._await_rejoining(run, work, clock.now() + _BACKLOG)

        may_be_left_out, is_vital = fault.lethal or bool(fault.excuses), not run.history.has_spare
        if is_vital and may_be_left_out and not fault.lethal:
            # A router that has given up on its only server refuses everyone until it tries again.
            return await run.injector.fire(fault, place, await_rejoining)
        with self._run_clock.paused() if is_vital and fault.lethal else nullcontext():
            took_effect = await run.injector.fire(fault, place, None)
        return took_effect and (not may_be_left_out or await await_rejoining())

    async def _await_rejoining(self, run: TargetRun, work: RoutedWork, back_at: float) -> bool:
        """The next fault must not strike the only replica that the router uses."""
        fleet, lifetime = self._history.scenario.fleet, run.history.lifetime
        # One that has never had a request is a doubt of its own, and no reason to stop.
        was_used = bool(work.received_after)
        limit = fleet.rejoin if was_used else fleet.failover
        if self._left_out.get(run.recorder.replica) == lifetime and work.received_after <= back_at:
            return not was_used

        def is_decided() -> bool:
            is_lost_again = run.history.outage or run.history.lifetime != lifetime
            return bool(is_lost_again) or work.received_after > back_at

        with anyio.move_on_after(limit):
            async with anyio.create_task_group() as group:
                # The load may be too light, or too attached to its prefixes, to get there.
                while not await until(is_decided, _LOOK):
                    for _ in range(2 * len(self._replicas)):
                        group.start_soon(self._api.routed_token, _LOOK)
                group.cancel_scope.cancel()
            return work.received_after > back_at
        self._left_out[run.recorder.replica] = lifetime
        if was_used:
            run.recorder.record(NotRejoined(clock.now(), limit))
        return not was_used
