"""Restarts of a fleet's replicas, as for an upgrade. They excuse no request."""

import signal
from collections.abc import Callable
from contextlib import suppress

import anyio
import psutil

from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.command import failure_of, variables, why_no_program
from chaos.faults.context import FaultContext
from chaos.faults.placement import NO_FLEET, FleetHandle, Replica, named_replicas
from chaos.faults.signals import ProcessFault
from chaos.scenario import FaultChoice, Scenario
from chaos.target.guardian import RunCommand
from chaos.target.processes import title
from chaos.util.errors import UsageError
from chaos.util.text import program_only

_POLL = 0.1
_ROUTER_COMMAND_LIMIT = 60.0
# For the requests that the router had sent off before it let go of the replica.
_SETTLE = 1.0


def _restart_limit(scenario: Scenario) -> float:
    return scenario.fleet.drain + scenario.timeouts.startup_limit


class RestartReplica(ProcessFault):
    name = "restart-replica"
    summary = "Take one replica out of the router, restart it and put it back. Nothing may be lost."
    role = "api"
    commands = ("command",)
    lethal = orderly = True

    class Options(ProcessFault.Options, frozen=True):
        command: list[str] = []

    _withdraw: Callable[[], None] | None = None

    def why_unavailable(self, reach: FaultContext) -> str | None:
        fleet = reach.find(FleetHandle)
        if not (fleet and fleet.replica_at(reach)):
            return NO_FLEET
        if self.options.command:
            return why_no_program(self.options.command)
        if reach.server.tree is None:
            return "It needs a `command` that restarts a replica, or each replica's --pid."
        return super().why_unavailable(reach)

    async def inject(self, reach: FaultContext) -> str:
        fleet = reach.require(FleetHandle)
        if fleet.scenario.fleet.put_back:
            duty = RunCommand(fleet.scenario.fleet.put_back, variables(reach))
            self._withdraw = reach.guardian.entrust(duty)
        if take_out := fleet.scenario.fleet.take_out:
            if failure := await failure_of(take_out, reach, _ROUTER_COMMAND_LIMIT):
                raise MissedError(failure)
            await anyio.sleep(_SETTLE)
        if command := self.options.command:
            if failure := await failure_of(command, reach, _restart_limit(fleet.scenario)):
                raise MissedError(failure)
            return " ".join(program_only(command))
        victim = self.pick(reach)
        assert reach.server.tree is not None
        if len(reach.server.tree.with_role("api")) > 1:
            victim = victim.parent() or victim
        hit = f"SIGTERM to {title(victim)}"
        with suppress(psutil.NoSuchProcess):
            victim.send_signal(signal.SIGTERM)
        return hit

    async def heal(self, reach: FaultContext) -> None:
        if self._withdraw:
            put_back = reach.require(FleetHandle).scenario.fleet.put_back
            failure = await failure_of(put_back, reach, _ROUTER_COMMAND_LIMIT)
            self._withdraw()
            if failure:
                raise OSError(failure)


class _RestartedByRollout(RestartReplica):
    """Someone else picks the moment."""

    def __init__(self, replica: Replica, has_failed: anyio.Event, limit: float) -> None:
        super().__init__(FaultChoice(self.name))
        self._history, self._has_failed, self._limit = replica.history, has_failed, limit

    async def inject(self, reach: FaultContext) -> str:
        history, lifetime = self._history, self._history.lifetime
        with anyio.move_on_after(self._limit):
            while not self._has_failed.is_set():
                if history.outage or history.lifetime != lifetime:
                    return "the rollout"
                await anyio.sleep(_POLL)
        raise MissedError("The rollout did not restart it.")


class RollingRestart(ScheduledFault):
    name = "rolling-restart"
    summary = "Restart every replica of a fleet in turn, as an upgrade does. Nothing may be lost."
    in_a_fleet = "all"
    may_kill = True
    commands = ("command", "rollout")

    class Options(ScheduledFault.Options, frozen=True):
        # Run once for each replica.
        command: list[str] = []
        # Run once. It restarts them all, in an order and at a pace of its own.
        rollout: list[str] = []

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        if self.options.command and self.options.rollout:
            raise UsageError("Give `command` or `rollout`, not both.")

    def why_unavailable(self, reach: FaultContext) -> str | None:
        fleet = reach.find(FleetHandle)
        if fleet is None:
            return NO_FLEET
        if not (replicas := named_replicas(self, fleet)):
            return "It restarts replicas, and not the router."
        if self.options.rollout:
            return why_no_program(self.options.rollout)
        reasons = (self._step().why_unavailable(replica.reach) for replica in replicas)
        return next(filter(None, reasons), None)

    async def inject(self, reach: FaultContext) -> str:
        fleet = reach.require(FleetHandle)
        replicas, lost_before = named_replicas(self, fleet), await fleet.count_lost_requests()
        if self.options.rollout:
            await self._roll_out(replicas, reach)
        else:
            for replica in replicas:
                if not await replica.fire(self._step()):
                    raise MissedError(f"It stopped at {replica.history.label}.")
        lost = await fleet.count_lost_requests() - lost_before
        return f"replicas restarted: {len(replicas)}, requests lost: {lost:,}"

    def _step(self) -> RestartReplica:
        options = {"command": self.options.command}
        return RestartReplica(FaultChoice(RestartReplica.name, options=options))

    async def _roll_out(self, replicas: list[Replica], reach: FaultContext) -> None:
        limit = len(replicas) * _restart_limit(reach.require(FleetHandle).scenario)
        has_failed, missed = anyio.Event(), []

        async def follow(replica: Replica) -> None:
            if not await replica.fire(_RestartedByRollout(replica, has_failed, limit)):
                missed.append(replica.history.label)

        async with anyio.create_task_group() as group:
            for replica in replicas:
                group.start_soon(follow, replica)
            await anyio.sleep(_POLL)  # Each expects its restart before any can come.
            if failure := await failure_of(self.options.rollout, reach, limit):
                has_failed.set()
        if failure or missed:
            raise MissedError(failure or f"The rollout was not seen through on {missed[0]}.")
