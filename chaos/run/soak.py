"""A soak: load in stages, with faults, and a quiet end."""

import anyio

from chaos.config.shape import base_level, level_at
from chaos.events import Skipped
from chaos.faults.schedule import schedule
from chaos.monitors.idle_probe import IdleProbe
from chaos.monitors.recorder import next_tick
from chaos.run.cache_filler import CacheFiller
from chaos.run.driver import Driver, RunEnd
from chaos.run.fatal_inputs import FatalInputFinder
from chaos.run.load_phases import come_to_rest, start_load, wind_down
from chaos.run.planning import Planned
from chaos.run.selection import NoWorkloadError
from chaos.run.target_run import TargetRun
from chaos.util import clock

_PACE_INTERVAL = clock.TICK
_CUT_SHORT = "The run ended before it had lasted its time."
_NO_TURN = "The run ended while another fault was active or the server was down."


class SoakDriver(Driver):
    def __init__(self, run: TargetRun) -> None:
        super().__init__(run)
        self._scenario = run.settings.scenario
        # Ends a run that has no duration, as its duration would.
        self._is_asked_to_end = False

    async def drive(self) -> RunEnd:
        run = self.run
        try:
            planned = await run.target.plan(run.reach)
        except NoWorkloadError as error:
            lacking = {skipped.name for skipped in error.skipped if skipped.is_unsupported}
            if lacking.isdisjoint(run.settings.worked_before):
                raise
            for skipped in error.skipped:
                run.recorder.record(skipped)
            return RunEnd("gave-up", "none of the workloads can run against this server.")
        idle = await start_load(run, planned)
        self.has_begun = True
        run.clock.start()
        await self._apply_load(planned, idle)
        run.clock.stop()
        # Only where the run drops requests anyway: `--faults none` means none.
        return await wind_down(run, idle, planned.selection.drops_requests)

    def end_in_order(self) -> bool:
        """Only once, and only if its time is up or it has no duration."""
        is_first, self._is_asked_to_end = not self._is_asked_to_end, True
        is_due = self.run.clock.elapsed >= (self._scenario.duration or 0)
        return is_first and is_due and self.has_begun and self.run.history.is_serving

    async def _apply_load(self, planned: Planned, idle: IdleProbe) -> None:
        run, scenario, selection = self.run, self._scenario, planned.selection
        link, injector, replicas = run.link, run.injector, run.settings.replicas
        finder = FatalInputFinder(planned.plan, run)
        filler = CacheFiller(run, selection.cache_fill)
        faults = schedule(selection.scheduled_faults, scenario.seed or 0, scenario.duration)
        # Under Locust's own command, its web UI and keys may change the number of users.
        leave_to_locust = run.settings.options.from_locust and not scenario.stages
        async with anyio.create_task_group() as group:
            group.start_soon(injector.follow, faults)
            group.start_soon(injector.serve_buttons, link.channel.asked_faults, selection.on_demand)
            was_idle = False
            while injector.is_about_to_fire or not self._is_over():
                if finder.has_work:
                    with run.clock.paused():
                        async with injector.holding_fire():
                            await finder.examine()
                elif run.history.is_serving:
                    level = level_at(scenario, run.clock.elapsed)
                    if leave_to_locust:
                        level = level._replace(users=link.pool.users or level.users)
                    users, rate = level.share(run.recorder.replica, replicas)
                    left = filler.step(group, users)
                    if not users and not was_idle:
                        with run.clock.paused():
                            await self._finish_fill(filler)
                            async with injector.holding_fire():
                                await come_to_rest(run, idle, selection.drops_requests)
                    is_locusts = leave_to_locust and replicas == 1 and left == users
                    link.set_pace(None if is_locusts else left, rate)
                    was_idle = not users
                await next_tick(_PACE_INTERVAL)
            await filler.finish(at_once=True)
            unfired = [injector.upcoming, *faults] if scenario.duration else []
            reasons = {fired.fault: _CUT_SHORT for fired in run.history.faults.open}
            group.cancel_scope.cancel()
        reasons |= {due.choice.name: _NO_TURN for due in unfired if due and not due.repeats}
        for name, reason in reasons.items():
            if not run.history.faults_fired[name]:
                run.recorder.record(Skipped(clock.now(), "fault", name, reason))

    async def _finish_fill(self, filler: CacheFiller) -> None:
        """A quiet point needs an idle server. Until then, the load is at most the usual one."""
        run = self.run
        if filler.is_active:
            users, rate = base_level(self._scenario).share(
                run.recorder.replica, run.settings.replicas
            )
            if run.history.is_serving:
                run.link.set_pace(min(run.link.pace.users or users, max(1, users // 2)), rate)
            await filler.finish()
        run.link.set_pace(0)

    def _is_over(self) -> bool:
        duration, injector = self._scenario.duration, self.run.injector
        if injector.awaits_a_restart:
            return False
        is_time_up = duration is not None and self.run.clock.elapsed >= duration
        return self._is_asked_to_end or (is_time_up and not injector.is_catching_up)
