"""The one run loop: it starts the targets, lets drivers test them, and cleans up on any way out."""

import gc
import signal
import socket
import traceback
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup

from chaos.config.settings import Settings
from chaos.events import Ending, Listening, TesterError
from chaos.monitors.processes import watch_processes
from chaos.monitors.recorder import Recorder, next_tick, until
from chaos.run.bundler import Bundler
from chaos.run.driver import Driver, RunEnd
from chaos.run.fleet import RouterRun, with_replica_drivers
from chaos.run.load_channel import LoadChannel
from chaos.run.locust_process import Locust
from chaos.run.resume import Past
from chaos.run.target_run import TargetRun
from chaos.run.targets import Monitor
from chaos.store.folder import RunFolder
from chaos.store.journal import Journal, redacted
from chaos.target.guardian import Guardian
from chaos.util import clock, heap
from chaos.util.errors import UsageError, first_error
from chaos.util.plugins import describe
from chaos.util.terminal import say

Signals = AsyncIterator[signal.Signals]
_JOURNAL_WAITS = "The journal can't be written: {}. Unless it catches up, the run can't pass."


def hold_signals() -> AbstractContextManager[Signals]:
    """Hold them to the very end, so that a second Ctrl-C cannot cut the clean-up short."""
    return anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM)


class Runner:
    def __init__(
        self,
        servers: Sequence[Settings],
        signals: Signals,
        resources: ExitStack,
        past: Past,
        folder: RunFolder | None = None,
        journal: Journal | None = None,
        locust: socket.socket | None = None,
    ) -> None:
        """`locust` leads to the Locust that started us, if one did.

        Without a `folder` no file is written, and without a `journal` no event or bundle is kept.
        """
        self._settings = servers[0]
        self._signals = signals
        self._lost_replicas = past.lost_replicas
        self._folder = folder
        self._journal = journal
        self._guardian = Guardian()
        resources.callback(self._guardian.close)
        self._locust_end: socket.socket | None
        self._socket, self._locust_end = (
            (locust, None) if locust else map(resources.enter_context, socket.socketpair())
        )
        store = journal.append if journal else partial(redacted, redactor=servers[0].redactor)
        recorders = [
            Recorder(store, past.evaluator, n, past.states[n]) for n in range(len(servers))
        ]
        self._channel = LoadChannel(self._socket, recorders[0].record)
        shared = self._channel, self._locust_end, folder, self._guardian, resources
        pairs = zip(servers, recorders, strict=True)
        self.runs = [TargetRun(one, own, *shared) for one, own in pairs if one.role != "router"]
        # Those that take load, and so need a driver.
        self.loaded = self.runs
        if servers[0].role == "router":
            self.loaded = [RouterRun(servers[0], recorders[0], self.runs, *shared)]
            self.runs = self.loaded + self.runs
        self._bundlers = [Bundler(run, folder.path) for run in self.runs if folder and journal]
        self._locust: Locust | None = None
        self._scope = anyio.CancelScope()
        # That of the whole run, and by replica those that a driver came to by itself.
        self._end: RunEnd | None = None
        self._ends: dict[int, RunEnd] = {}

    async def run(self, drivers: Sequence[Driver], *displays: Monitor) -> list[RunEnd]:
        """Takes a driver for each of `loaded`. Raises UsageError unless one has begun its test."""
        drivers = with_replica_drivers(drivers)
        try:
            async with anyio.create_task_group() as background:
                background.start_soon(self._stop_on_signal)
                background.start_soon(self._keep_healthy)
                for driver in drivers:
                    for monitor in await driver.run.begin(background, not driver.sends_load):
                        background.start_soon(driver.keep_running, monitor)
                for task in (*displays, *(bundler.keep_saving for bundler in self._bundlers)):
                    background.start_soon(task)
                if drivers[0].sends_load:
                    self._start_load(drivers, background)
                with self._scope:
                    async with anyio.create_task_group() as group:
                        for driver in drivers:
                            group.start_soon(self._run_target, driver, background)
                await self._drain()
                background.cancel_scope.cancel()
        except ExceptionGroup as errors:
            self._note_crash(first_error(errors), any(driver.has_begun for driver in drivers))
        finally:
            ends = await self._clean_up()
        return ends

    def stop(self, ending: Ending, detail: str) -> None:
        self._end = self._end or RunEnd(ending, detail)
        self._scope.cancel()

    async def _run_target(self, driver: Driver, background: TaskGroup) -> None:
        run, replica = driver.run, driver.run.recorder.replica
        await run.companions.start(background, run.link)
        try:
            self._ends[replica] = await self._test(driver, background)
        except UsageError as error:
            # A server that was lost before the run was resumed must not hold up the others.
            if replica not in self._lost_replicas:
                raise (
                    UsageError(f"{run.history.label}: {error}") if run.settings.role else error
                ) from None
            self._ends[replica] = RunEnd("gave-up", f"the server did not come back. {error}")
        run.is_over = True
        if run.history.router and self._ends[replica].ending == "gave-up":
            self.stop("gave-up", f"{run.history.label}: {self._ends[replica].detail}")
        self._channel.starting.discard(replica)
        await run.companions.settle()

    async def _test(self, driver: Driver, background: TaskGroup) -> RunEnd:
        """Monitors in `background` outlive the driver."""
        run = driver.run
        await driver.start_target()
        run.recorder.record(Listening(clock.now()))
        if run.target.server.tree:
            processes = partial(watch_processes, run.target.server, run.recorder)
            background.start_soon(driver.keep_running, processes)
        if not await driver.first_token():
            return RunEnd("gave-up", "the server did not survive its first request.")
        for monitor in run.monitors():
            background.start_soon(driver.keep_running, monitor)
        end = RunEnd("gave-up", "the server did not come back.")

        async def drive() -> None:
            nonlocal end
            end = await driver.drive()
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            if run.target.serves_http:
                group.start_soon(driver.keep_running, run.liveness_monitor.run)
            group.start_soon(drive)
            await driver.keep_running(run.supervisor.keep_serving)
            group.cancel_scope.cancel()
        return end

    def _start_load(self, drivers: Sequence[Driver], background: TaskGroup) -> None:
        def on_stop_asked() -> None:
            active = [driver for n, driver in enumerate(drivers) if n not in self._ends]
            if not all(driver.end_in_order() for driver in active):
                self.stop("stopped", "it was stopped from Locust.")

        async def listen() -> None:
            await self._channel.listen(on_stop_asked)
            self.stop("broke", "Locust exited.")

        if self._locust_end and self._folder and self.runs[0].target.serves_http:
            folder = self._folder.path
            self._locust = Locust(self._locust_end, self._settings, folder, self._guardian)
        background.start_soon(listen)
        for run in self.loaded:
            background.start_soon(run.link.keep_tallying)

    async def _drain(self) -> None:
        for run in self.loaded:
            run.link.set_pace(0, abandon=True)
        await until(lambda: all(run.link.is_drained for run in self.runs), 5)
        for bundler in self._bundlers:
            await bundler.catch_up(at_the_end=True)

    def _note_crash(self, error: Exception, has_begun: bool) -> None:
        if isinstance(error, UsageError) and not has_begun:
            if self._settings.options.resume:
                self._end = RunEnd("broke", "it could not be resumed.")
            raise error
        traceback.print_exception(error)
        self._end = RunEnd("broke", "the tester failed.")
        self._note_error("controller", describe(error))

    def _note_error(self, part: str, error: str) -> None:
        self.runs[0].recorder.record(TesterError(clock.now(), part, error))

    async def _clean_up(self) -> list[RunEnd]:
        if self._journal and self._journal.failure:
            self._note_error("journal", f"{self._journal.failure}. Mend that, then pass --resume.")
        otherwise = self._end or RunEnd("broke", "it never began.")
        ends = [self._ends.get(replica, otherwise) for replica in range(len(self.runs))]
        for run, end in zip(self.runs, ends, strict=True):
            run.record_end(*end)
        for bundler in self._bundlers:
            bundler.finish()
        with anyio.CancelScope(shield=True):
            if self._locust:
                # Locust takes this as its cue to write its table and leave.
                self._socket.close()
            for run in self.runs:
                await run.stop()
            if locust := self._locust:
                if self._channel.awaited or self.runs[0].link.has_reported:
                    await until(lambda: locust.exit_status is not None, 5)
                await locust.stop()
        return ends

    async def _stop_on_signal(self) -> None:
        async for received in self._signals:
            self.stop("stopped", f"it was stopped by {signal.Signals(received).name}.")

    async def _keep_healthy(self) -> None:
        gc.freeze()
        tidied_at, failure = clock.now(), None
        while True:
            await next_tick(1)
            if self._journal and self._journal.failure != failure:
                failure = self._journal.failure
                say(_JOURNAL_WAITS.format(failure) if failure else "The journal has caught up.")
            # The next tick tries again, should the host be out of processes or descriptors.
            with suppress(OSError):
                self._guardian.revive()
            if clock.now() >= tidied_at + heap.INTERVAL:
                tidied_at = clock.now()
                heap.tidy()
