"""Sets a run up, ends it however it ends, and writes the verdict."""

import signal
import socket
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from chaos import clock
from chaos.checks.base import matches
from chaos.checks.verdict import Verdict
from chaos.config.settings import Settings
from chaos.errors import UsageError, first_error
from chaos.events import Ending, TesterError
from chaos.plugins import describe
from chaos.report.files import write_after_run
from chaos.report.outlets import Outlets
from chaos.report.progress import Progress
from chaos.run.bundler import Bundler
from chaos.run.folder import RunFolder
from chaos.run.journal import Journal, read_journal
from chaos.run.lane import Lane
from chaos.run.load_channel import LoadChannel
from chaos.run.locust_process import Locust
from chaos.run.resume import Past, read_past, require_whole
from chaos.run.upkeep import keep_heap_tidy
from chaos.target.child import Child
from chaos.target.guardian import Guardian
from chaos.watch.recorder import Recorder, next_tick, until


class Result(NamedTuple):
    verdict: Verdict
    folder: Path
    # What a preflight found out.
    outlook: list[str]
    # To be called last: it waits for Prometheus to scrape the final verdict.
    linger: Callable[[], None]


class Conductor:
    def __init__(self, servers: list[Settings], channel: socket.socket | None) -> None:
        """`channel` leads to the Locust that started us. Without one, we start Locust."""
        self._servers, self._settings = servers, servers[0]
        self._locust_end: socket.socket | None
        self._socket, self._locust_end = socket.socketpair() if channel is None else (channel, None)
        self._locust: Child | None = None
        self._lanes: list[Lane] = []
        self._bundlers: list[Bundler] = []
        self._linger: Callable[[], None] = lambda: None
        self._course = anyio.CancelScope()
        self._ending: tuple[Ending, str] | None = None

    async def conduct(self) -> Result:
        """Raises UsageError when the load never began."""
        options = self._settings.options
        with ExitStack() as stack:
            # Held to the very end, so that a second Ctrl-C cannot cut the clean-up short.
            signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
            logs = filter(None, (server.options.server_log for server in self._servers))
            folder = self._folder = RunFolder(options.out, options.resume, logs)
            stack.callback(folder.unlock)
            past = read_past(folder.journal)
            if options.resume:
                require_whole(past, folder.verdict)
            self._court = past.court
            if past.is_over:
                for end in past.ends:
                    self._court.observe(end)
            else:
                await self._carry_out(past, signals)
            return self._conclude()

    async def _carry_out(self, past: Past, signals: AsyncIterator[signal.Signals]) -> None:
        folder, is_resumed = self._folder, past.has_begun
        try:
            with ExitStack() as parts:
                self._assemble(past, parts)
                await self._run(signals)
        except UsageError as error:
            if not is_resumed:
                folder.discard()
            elif self._court.judges[0].history.ended:
                self._conclude()
            log = folder.server_log(0)
            hint = f"\nThe server's log: {log}" if log.exists() and len(self._servers) == 1 else ""
            raise UsageError(f"{error}{hint}") from None

    def _conclude(self) -> Result:
        verdict = self._court.verdict()
        self._folder.write_verdict(verdict)
        write_after_run(self._folder.path, verdict, read_journal(self._folder.journal))
        outlook = [line for lane in self._lanes for line in lane.soak.outlook]
        return Result(verdict, self._folder.path, outlook, self._linger)

    def _assemble(self, past: Past, parts: ExitStack) -> None:
        folder, options, court = self._folder, self._settings.options, self._court
        self._journal = Journal(folder.journal, self._settings.redactor, options.omit_prompts)
        parts.callback(self._journal.close)
        for end in past.ends:
            court.judge(end.replica).history.load_seconds = end.load_seconds
        clock.not_before(max(judge.history.now for judge in court.judges))
        recorders = [Recorder(self._journal.append, court, n) for n in range(len(self._servers))]
        outlets = Outlets(court, folder.path.resolve().name, options, parts)
        self._linger = outlets.linger
        guardian = self._guardian = Guardian()
        parts.callback(guardian.close)
        channel = self._channel = LoadChannel(self._socket, recorders[0].record)
        for settings, recorder in zip(self._servers, recorders, strict=True):
            lane = Lane(settings, recorder, channel, self._locust_end, folder, guardian, parts)
            lane.soak.may_load = self._are_all_ready
            lane.may_be_gone = recorder.replica in past.lost_replicas
            self._lanes.append(lane)
            self._bundlers.append(Bundler(lane, folder.path))
        self._progress = Progress(court, self._elapsed, folder.path, outlets.url)
        for recorder in recorders:
            recorder.listeners += [outlets.observe, self._progress.announce, self._stop_early]

    async def _run(self, signals: AsyncIterator[signal.Signals]) -> None:
        self._folder.withdraw_verdict()
        self._journal.reopen()
        links = [lane.link for lane in self._lanes]
        try:
            async with anyio.create_task_group() as background:
                background.start_soon(self._stop_on_signal, signals)
                background.start_soon(self._keep_guardian)
                background.start_soon(keep_heap_tidy)
                for lane in self._lanes:
                    await lane.begin(background)
                for bundler in self._bundlers:
                    background.start_soon(bundler.keep_saving)
                self._start_load(background)
                with self._course:
                    async with anyio.create_task_group() as courses:
                        for lane in self._lanes:
                            courses.start_soon(lane.run, background)
                for link in links:
                    link.set_pace(0, abandon=True)
                await until(lambda: all(link.is_drained for link in links), 5)
                for bundler in self._bundlers:
                    await bundler.catch_up(at_the_end=True)
                background.cancel_scope.cancel()
        except ExceptionGroup as group:
            self._note_crash(group)
        finally:
            self._progress.close()
            if self._journal.failure:
                self._note_error("journal", self._journal.failure)
            for lane in self._lanes:
                lane.record_end(self._ending or ("broke", "it never began."))
            for bundler in self._bundlers:
                bundler.finish()
            await self._stop_processes()

    def _start_load(self, background: TaskGroup) -> None:
        if self._locust_end:
            if self._lanes[0].needs_locust:
                folder = self._folder.path
                self._locust = Locust(self._locust_end, self._settings, folder, self._guardian)
            background.start_soon(self._progress.keep_showing)
        background.start_soon(self._stop_with_load)

    def _elapsed(self) -> float:
        return max(lane.soak.run_clock.elapsed for lane in self._lanes)

    def _are_all_ready(self) -> bool:
        """No server gets load before each has started, so a wrong URL is still only an error."""
        return all(lane.soak.is_ready or lane.ending for lane in self._lanes)

    def _note_crash(self, group: ExceptionGroup[Exception]) -> None:
        error = first_error(group)
        if isinstance(error, UsageError) and not any(lane.soak.has_begun for lane in self._lanes):
            self._ending = ("broke", "it could not be resumed.")
            raise error
        traceback.print_exception(error)
        self._note_error("conductor", describe(error))
        self._ending = ("broke", "the tester failed.")

    def _note_error(self, part: str, error: str) -> None:
        self._lanes[0].recorder.record(TesterError(clock.now(), part, error))

    def _stop(self, ending: Ending, detail: str) -> None:
        self._ending = self._ending or (ending, detail)
        self._course.cancel()

    def _stop_early(self, *_: object) -> None:
        if self._settings.scenario.gate.fail_fast and any(
            judge.failing(judge.findings()) for judge in self._court.judges
        ):
            self._stop("stopped", "it was to stop at its first failure.")
        awaited = self._settings.options.until
        if awaited and any(matches(f.signature, awaited) for f in self._court.findings()):
            self._stop("stopped", "the finding that --until names had come.")

    async def _stop_on_signal(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for received in signals:
            self._stop("stopped", f"it was stopped by {signal.Signals(received).name}.")

    async def _keep_guardian(self) -> None:
        while True:
            await next_tick(1)
            # The next tick tries again, should the host be out of processes or descriptors.
            with suppress(OSError):
                self._guardian.revive()

    async def _stop_with_load(self) -> None:
        await self._channel.listen(self._on_stop_asked)
        self._stop("broke", "Locust exited.")

    def _on_stop_asked(self) -> None:
        soaks = [lane.soak for lane in self._lanes if not lane.ending]
        if all(soak.may_end_now for soak in soaks):
            for soak in soaks:
                soak.time_is_up = True
        else:
            self._stop("stopped", "it was stopped from Locust.")

    async def _stop_processes(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._locust:
                # Locust takes this as its cue to write its table and leave.
                self._socket.close()
            for lane in self._lanes:
                await lane.stop()
            if locust := self._locust:
                if self._channel.awaited or self._lanes[0].link.has_reported:
                    await until(lambda: locust.exit_status is not None, 5)
                await locust.stop()
