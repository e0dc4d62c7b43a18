"""The course of one soak: start, first token, load with faults, and a quiet end."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path
from random import Random

import anyio
from anyio.abc import TaskGroup

from chaos import clock
from chaos.config.settings import Settings
from chaos.config.shape import level_at
from chaos.errors import UsageError
from chaos.events import Ending, Event, Listening, LoadStarted, ServerSample, TesterError
from chaos.faults import FaultContext
from chaos.run import preflight
from chaos.run.fatal_inputs import FatalInputFinder
from chaos.run.injector import Injector
from chaos.run.load_link import LoadLink
from chaos.run.planning import make_plan
from chaos.run.run_clock import RunClock
from chaos.run.schedule import schedule
from chaos.run.selection import Selection
from chaos.run.startup import await_listing, require_vacant, start_failure
from chaos.run.supervisor import Supervisor
from chaos.target.api import ServerApi
from chaos.target.fit import choose_model
from chaos.target.guardian import Guardian
from chaos.target.probe import Probe
from chaos.target.server import LaunchedServer, Server
from chaos.watch.idle_probe import IdleProbe
from chaos.watch.liveness import LivenessMonitor
from chaos.watch.liveness_state import LivenessState
from chaos.watch.log import LogWatcher
from chaos.watch.log_command import LogCommand
from chaos.watch.log_file import LogFile
from chaos.watch.metrics import watch_metrics
from chaos.watch.probe import ProbeWatcher
from chaos.watch.processes import watch_processes
from chaos.watch.recorder import Recorder, next_tick, until
from chaos.watch.resources import watch_resources
from chaos.wire import Profile

_PACE_INTERVAL = 0.2
# Each resumption numbers its workers apart from those before.
_WORKERS_A_SITTING = 100_000
_LOAD_STOP_LIMIT = 30.0


class Soak:
    def __init__(
        self,
        settings: Settings,
        server: Server,
        guardian: Guardian,
        recorder: Recorder,
        log: LogWatcher,
        link: LoadLink,
        liveness: LivenessState,
        companions: tuple[object, ...] = (),
    ) -> None:
        self.run_clock = RunClock(recorder.history.load_seconds)
        self.is_ready = self.has_begun = False
        self.may_load: Callable[[], bool] = lambda: True
        # Ends a run that has no duration, as its duration would.
        self.time_is_up = False
        self.outlook: list[str] = []
        self.profile: Profile | None = None
        self._quiet: IdleProbe | None = None
        self._finder: FatalInputFinder | None = None
        self._drops_requests = False
        scenario = self._scenario = settings.scenario
        self.api = ServerApi(
            settings.endpoint, scenario.timeouts.connect, scenario.client.extra_body
        )
        self.supervisor = Supervisor(
            server, self.api, recorder, log, link, liveness, scenario.timeouts
        )
        self._settings = settings
        self._server = server
        self._reach = FaultContext(
            server,
            self.api,
            guardian,
            Random(scenario.seed),
            (link.orders, *companions),
            recorder.record,
        )
        self._recorder = recorder
        self._history = recorder.history
        self._log = log
        self._link = link
        self._liveness = liveness
        recorder.listeners.append(self._pass_on_sample)

    @property
    def may_end_now(self) -> bool:
        """It has run its course, or has none, and nobody has asked it to end before."""
        duration = self._scenario.duration
        has_run_its_course = duration is None or self.run_clock.elapsed >= duration
        is_under_way = self.has_begun and self._history.is_serving and not self.time_is_up
        return has_run_its_course and is_under_way

    async def watch_log(self, background: TaskGroup) -> None:
        if isinstance(self._server, LaunchedServer):
            self._log.identify(background, self.api, is_own_output=True)
            background.start_soon(self._server.pump_output, self._log.take)
        elif path := self._settings.options.server_log:
            file = LogFile(Path(path))
            self._log.identify(background, self.api, past=file.start())
            background.start_soon(file.follow, self._recorder, self._log.take)
        elif argv := self._settings.log_command:
            self._log.identify(background, self.api)
            command = LogCommand(argv, self._reach.guardian, self._recorder)
            await background.start(command.follow, self._log.take)
        else:
            if "log" in self._history.ever_seen:
                self._recorder.sight("log", False, "The run was resumed without it.")
            return
        self._recorder.sight("log", True)
        background.start_soon(self._log.run)

    async def run(self, background: TaskGroup) -> tuple[Ending, str]:
        """Watchers go into `background`, which outlives this."""
        if self._server.is_launched:
            await require_vacant(self._settings, self.api)
        await self._server.start()
        listing = await await_listing(self._settings, self._server, self.api, self._log)
        self.api.model, context_length = choose_model(listing, self._scenario.client.model)
        self._recorder.record(Listening(clock.now()))
        if self._server.tree:
            background.start_soon(watch_processes, self._server, self._recorder)
        if not await self.supervisor.first_token():
            if self._settings.caveat:  # An adapter that does not fit is no defect of vLLM's.
                when = "on its first request"
                raise await start_failure(self._settings, self._server, self._log, when)
            return "gave-up", "the server did not survive its first request."
        on_answer = self._link.settler.stalls.note_finished
        monitor = LivenessMonitor(
            self.api,
            self._recorder,
            self._liveness,
            self._scenario.timeouts,
            on_answer,
            self.run_clock.paused,
        )
        background.start_soon(watch_metrics, self.api, self._recorder, self._liveness)
        background.start_soon(watch_resources, self._server, self.api, self._recorder)
        if probe := self._reach.find(Probe):
            background.start_soon(ProbeWatcher(probe, self._recorder).run)
        return await self._under_supervision(partial(self._start_load, context_length), monitor.run)

    async def _under_supervision(
        self,
        start_load: Callable[[], Awaitable[Selection]],
        *watchers: Callable[[], Coroutine[None, None, None]],
    ) -> tuple[Ending, str]:
        ending: tuple[Ending, str] = ("gave-up", "the server did not come back.")

        async def supervise() -> None:
            await self.supervisor.keep_serving()
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            for task in (*watchers, supervise):
                group.start_soon(task)
            selection = await start_load()
            if self._settings.options.preflight:
                ending = await self._try_out(selection)
            else:
                await self._apply_load(selection)
                ending = await self._wind_down()
            group.cancel_scope.cancel()
        return ending

    async def _start_load(self, context_length: int | None) -> Selection:
        plan, selection, version = await make_plan(self._settings, self._reach, context_length)
        if self._settings.options.preflight:
            plan, selection.named = preflight.trial_plan(plan), preflight.must_work(selection)
        length, is_ours = plan.profile.context_length, self._server.is_launched
        self._drops_requests = selection.drops_requests and not self._settings.options.preflight
        self._quiet = IdleProbe(self.api, self._recorder, length, is_ours, self._log)
        await self._quiet.take_baseline()
        self._require_same_build(version)
        self.profile = plan.profile
        self._finder = FatalInputFinder(plan, self.api, self._link, self._recorder, self._liveness)
        for skipped in selection.skipped:
            self._recorder.record(skipped)
        self.is_ready = True
        await until(self.may_load)
        plan.first_worker = self._history.resumes * _WORKERS_A_SITTING
        self._link.send(plan)
        await self._link.await_first_report(self._scenario.timeouts.startup_limit)
        workloads = [choice.name for choice in selection.workloads]
        self._recorder.record(
            LoadStarted(
                clock.now(),
                self.api.model,
                version,
                workloads,
                selection.fault_names,
                selection.named,
                selection.excuses_only,
                selection.grammar_workloads,
            )
        )
        return selection

    def _require_same_build(self, version: str | None) -> None:
        load = self._history.load
        if load and (load.model, load.server_version) != (self.api.model, version):
            raise UsageError(
                f"The run was of {load.model} on version {load.server_version}, and this server "
                f"has {self.api.model} on version {version}. Start a new run."
            )

    async def _try_out(self, selection: Selection) -> tuple[Ending, str]:
        self.has_begun = True
        self.run_clock.start()
        await preflight.try_each_workload(selection, self._link, self._history)
        self.run_clock.stop()
        ending = await self._wind_down()
        self._link.tally()
        self.outlook = preflight.outlook(selection, self._history, self._server.is_launched)
        return ending

    async def _apply_load(self, selection: Selection) -> None:
        scenario, run_clock = self._scenario, self.run_clock
        injector = Injector(self._reach, self._recorder, run_clock, self._liveness)
        faults = schedule(selection.scheduled_faults, scenario.seed or 0, scenario.duration)
        # Under Locust's own command, its web UI and keys may change the number of users.
        leave_to_locust = self._settings.options.from_locust and not scenario.stages
        replicas, self.has_begun = self._settings.replicas, True
        replica, asked = self._recorder.replica, self._link.channel.asked_faults
        run_clock.start()
        async with anyio.create_task_group() as group:
            group.start_soon(injector.follow, faults)
            group.start_soon(injector.serve_buttons, asked, selection.on_demand)
            was_idle = False
            while injector.is_about_to_fire or not self._is_over():
                if self._finder and self._finder.has_work:
                    with run_clock.paused():
                        async with injector.holding_fire():
                            await self._finder.examine()
                elif self._history.is_serving:
                    level = level_at(scenario, run_clock.elapsed)
                    if leave_to_locust:
                        level = level._replace(users=self._link.pool.users or level.users)
                    users, rate = level.share(replica, replicas)
                    self._link.set_pace(None if leave_to_locust and replicas == 1 else users, rate)
                    if not users and not was_idle:
                        with run_clock.paused():
                            async with injector.holding_fire():
                                await self._come_to_rest()
                    was_idle = not users
                await next_tick(_PACE_INTERVAL)
            group.cancel_scope.cancel()
        run_clock.stop()

    def _is_over(self) -> bool:
        duration = self._scenario.duration
        if any(fault.lethal for fault in self._history.open_faults):
            return False
        return self.time_is_up or (duration is not None and self.run_clock.elapsed >= duration)

    async def _come_to_rest(self) -> None:
        """Every request may finish or miss its deadline. Then the server must go idle."""
        history, link = self._history, self._link
        link.set_pace(0)
        timeouts = self._scenario.timeouts

        def is_decided() -> bool:
            is_alive = clock.now() - self._liveness.alive_at < timeouts.stall
            return link.is_drained or is_alive or not history.is_serving

        await until(lambda: link.is_drained, timeouts.first_token_limit + 2)
        await until(is_decided, timeouts.slow_start_limit)
        link.set_pace(0, abandon=True)
        if not await until(lambda: link.is_drained, _LOAD_STOP_LIMIT):
            self._recorder.record(TesterError(clock.now(), "load", "it stopped reporting."))
        # A worker that is missing may still hold requests.
        elif history.is_serving and self._quiet and not link.pool.misses_any:
            # Only where the run drops requests anyway: `--faults none` means none.
            await self._quiet.prove(with_drops=self._drops_requests)

    async def _wind_down(self) -> tuple[Ending, str]:
        """The server must still serve at the end."""
        history, link = self._history, self._link
        await self._come_to_rest()
        self._liveness.wanted_after = clock.now()

        def is_settled() -> bool:
            if history.outage:
                return history.outage.aftermath is not None
            return not (self._liveness.is_token_wanted or link.settler.holds_any)

        await until(is_settled)
        if history.outage and history.outage.kind is None:
            return "stopped", "the server could not be reached at the end."
        return "completed", ""

    def _pass_on_sample(self, event: Event, _: object) -> None:
        if isinstance(event, ServerSample):
            self._link.settler.stalls.note_sample(event)
