"""A fleet in a run: the router's part, which has the load and the schedule, and each replica's."""

import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from math import inf

import anyio
from msgspec import structs

from chaos.config.settings import Settings
from chaos.events import Event, OutageSignal, QuietPoint
from chaos.faults.placement import FleetHandle
from chaos.monitors.idle_probe import IdleProbe
from chaos.monitors.recorder import Recorder, next_tick, until
from chaos.monitors.routed import RoutedWork, summed_sample
from chaos.run.driver import Driver, RunEnd
from chaos.run.fleet_injector import FleetInjector
from chaos.run.load_channel import LoadChannel
from chaos.run.load_link import TALLY_INTERVAL
from chaos.run.load_phases import is_settled
from chaos.run.router_target import RouterSupervisor, RouterTarget
from chaos.run.target_run import TargetRun
from chaos.run.targets import Monitor
from chaos.state.outcome_classifier import SETTLE_SECONDS
from chaos.state.request_kinds import REQUESTS_LOST
from chaos.store.folder import RunFolder
from chaos.target.guardian import Guardian
from chaos.util import clock

_TICK = 1.0


class RouterRun(TargetRun):
    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        replicas: Sequence[TargetRun],
        channel: LoadChannel,
        locust_end: socket.socket | None,
        folder: RunFolder | None,
        guardian: Guardian,
        resources: ExitStack,
    ) -> None:
        # Without the workloads that need a companion, which each replica has skipped.
        target = RouterTarget(
            replace(settings, scenario=replicas[0].settings.scenario), replicas, guardian, resources
        )
        super().__init__(
            settings, recorder, channel, locust_end, folder, guardian, resources, target
        )
        self.replicas = replicas
        self._is_counting = True
        self._work = [RoutedWork(one.target.api, one.recorder, one.liveness) for one in replicas]
        self.supervisor = RouterSupervisor(target, recorder, self.log, self.link, self.liveness)
        self.link.others_alive_at = self._replicas_alive_at
        handle = FleetHandle(self.settings.scenario, [], target.variables, self._count_lost)
        for run in self, *replicas:
            run.reach = replace(run.reach, companions=(*run.reach.companions, handle))
            run.injector.reach = run.reach
            recorder.state.next_place = max(
                recorder.state.next_place, run.recorder.state.next_place
            )
        recorder.state.fatal_edges = sum((one.recorder.state.fatal_edges for one in replicas), ())
        self.injector = FleetInjector(self, target.api, replicas, self._work, handle)
        for replica in replicas:
            replica.link = self.link
            channel.starting.discard(replica.recorder.replica)
            del channel.takers[replica.recorder.replica]
            replica.recorder.listeners.append(partial(self._note_loss, replica))

    def monitors(self) -> list[Monitor]:
        return [self._follow_replicas]

    def idle_probe(self, context_length: int) -> IdleProbe:
        return FleetIdleProbe(self, context_length)

    async def _follow_replicas(self) -> None:
        liveness, recorded_at = self.liveness, 0.0
        while True:
            await next_tick(_TICK)
            for replica in self.replicas:
                # Any of the router's requests may be on it.
                replica.liveness.in_doubt = bool(liveness.in_flight or liveness.in_doubt)
            if all(replica.history.sources.sees("metrics") for replica in self.replicas):
                self.recorder.note_source("metrics", True)
            liveness.engine_worked_at = max(work.worked_at for work in self._work)
            if sample := summed_sample(self._work):
                self.recorder.record(sample)
            if clock.now() > recorded_at + TALLY_INTERVAL - _TICK / 2:
                recorded_at = clock.now()
                self._record_routed()

    @asynccontextmanager
    async def not_counting(self) -> AsyncIterator[None]:
        """For requests of the controller's own, which are no load."""
        await anyio.sleep(_TICK)  # The last of the load shows in the next sample.
        self._record_routed()
        self._is_counting = False
        try:
            yield
        finally:
            self._record_routed()
            self._is_counting = True

    def _record_routed(self) -> None:
        for work in self._work:
            work.record(is_load=self._is_counting and self.link.has_reported)

    def _replicas_alive_at(self) -> float:
        """A failed request waits for news of every replica, since any may have had it."""
        times = [inf]
        for replica in self.replicas:
            if (outage := replica.history.outage) is None:
                times.append(replica.liveness.silent_since or replica.liveness.alive_at)
            elif not (outage.kind or outage.aftermath):
                times.append(outage.began)
        return min(times)

    def _note_loss(self, replica: TargetRun, event: Event) -> None:
        """Without its only prefill or decode server the fleet is down, and the load is held."""
        outage = replica.history.outage
        is_lost = isinstance(event, OutageSignal) and outage and outage.kind_from_signs()
        if is_lost and outage and not replica.history.has_spare:
            detail = f"{replica.history.label} is down, and no other server has its role."
            self.recorder.sign("gateway", detail, outage.began)

    async def _count_lost(self) -> int:
        await anyio.sleep(SETTLE_SECONDS)
        await until(lambda: not self.link.classifier.holds_any, 2 * SETTLE_SECONDS)
        self.link.tally()
        return self.recorder.evaluator.count(REQUESTS_LOST.name)


class FleetIdleProbe(IdleProbe):
    """Each replica is tried by itself. If all let go, whatever stays after that is the router's."""

    def __init__(self, router: RouterRun, context_length: int) -> None:
        is_ours = all(replica.target.server.is_launched for replica in router.replicas)
        super().__init__(router.target.api, router.recorder, context_length, is_ours)
        self._router = router
        self._probes = [replica.idle_probe(context_length) for replica in router.replicas]
        self._states: set[str] = set()
        for replica in router.replicas:
            replica.recorder.listeners.append(self._note_state)

    async def take_baseline(self) -> None:
        async with anyio.create_task_group() as group:
            for probe in self._probes:
                group.start_soon(probe.take_baseline)
        await super().take_baseline()

    async def prove(self, with_drops: bool) -> None:
        self._states.clear()
        pairs = zip(self._probes, self._router.replicas, strict=True)
        serving = [probe for probe, replica in pairs if replica.history.is_serving]
        async with self._router.not_counting():
            async with anyio.create_task_group() as group:
                for probe in serving:
                    group.start_soon(probe.prove, with_drops)
            if with_drops and serving == self._probes and self._states == {"idle"}:
                await super().prove(with_drops)

    def _note_state(self, event: Event) -> None:
        if isinstance(event, QuietPoint):
            self._states.add(event.state)


class ReplicaDriver(Driver):
    """A replica gets its load from the router, and its faults from the router's schedule."""

    def __init__(self, run: TargetRun, router: TargetRun) -> None:
        super().__init__(run)
        self._router = router

    async def drive(self) -> RunEnd:
        run, router = self.run, self._router
        version = await run.target.api.version()
        await until(lambda: router.is_over or (router.link.has_reported and router.history.load))
        if load := router.history.load:
            run.recorder.record(
                structs.replace(
                    load,
                    at=clock.now(),
                    server_version=version,
                    workloads=[],
                    faults=[],
                    named=[],
                    calibration=None,
                    cache_workload=None,
                )
            )
        await until(lambda: router.is_over, poll=_TICK / 4)
        run.liveness.wanted_after = clock.now()
        await until(lambda: is_settled(run))
        return RunEnd("completed")

    def end_in_order(self) -> bool:
        return True


def with_replica_drivers(drivers: Sequence[Driver]) -> list[Driver]:
    """`drivers` are those of the runs that take load."""
    first = drivers[0].run
    return [*drivers, *(ReplicaDriver(replica, first) for replica in first.replicas)]
