"""Sets a run up, ends it however it ends, and writes the verdict."""

import signal
import socket
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from chaos import __version__, clock
from chaos.checks.court import Court
from chaos.checks.verdict import Verdict
from chaos.config.endpoint import hide_keys
from chaos.config.settings import Settings
from chaos.errors import UsageError
from chaos.events import Ending, RunEnded, RunStarted, Skipped, TesterError
from chaos.plugins import describe
from chaos.report.commands import soak_words
from chaos.report.files import write_after_run
from chaos.report.outlets import Outlets
from chaos.report.progress import Progress
from chaos.run.companions import Companions
from chaos.run.folder import LogCopy, RunFolder
from chaos.run.journal import Journal, read_journal
from chaos.run.load_link import LoadLink
from chaos.run.locust_process import start_locust
from chaos.run.soak import Soak
from chaos.target.child import Child
from chaos.target.guardian import Guardian
from chaos.target.probe import open_probe, probe_environment
from chaos.target.server import LaunchedServer, Server
from chaos.text import REDACTED
from chaos.watch.log import LogWatcher
from chaos.watch.pulse import Pulse
from chaos.watch.recorder import Recorder, until
from chaos.watch.stacks import StackSaver


class Result(NamedTuple):
    verdict: Verdict
    folder: Path
    # What a preflight found out.
    outlook: list[str]
    # To be called last: it waits for Prometheus to scrape the final verdict.
    linger: Callable[[], None]


class Conductor:
    def __init__(self, settings: Settings, channel: socket.socket | None) -> None:
        """`channel` leads to the Locust that started us. Without one, we start Locust."""
        self._settings = settings
        self._locust_end: socket.socket | None
        self._channel, self._locust_end = (
            socket.socketpair() if channel is None else (channel, None)
        )
        self._locust: Child | None = None
        self._course = anyio.CancelScope()
        self._ending: tuple[Ending, str] | None = None

    async def conduct(self) -> Result:
        """Raises UsageError when the run never began."""
        with ExitStack() as stack:
            # Held to the very end, so that a second Ctrl-C cannot cut the clean-up short.
            signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
            folder = RunFolder(self._settings.options.out)
            stack.callback(folder.unlock)
            try:
                with ExitStack() as parts:
                    self._assemble(folder, parts)
                    await self._run(signals)
            except UsageError as error:
                folder.discard()
                log = folder.path / "server.log"
                raise UsageError(
                    f"{error}\nThe server's log: {log}" if log.exists() else error
                ) from None
            verdict = self._court.verdict()
            folder.write_verdict(verdict)
            write_after_run(folder.path, verdict, read_journal(folder.journal))
            return Result(verdict, folder.path, self._soak.outlook, self._outlets.linger)

    def _assemble(self, folder: RunFolder, parts: ExitStack) -> None:
        settings, options = self._settings, self._settings.options
        self._journal = Journal(folder.journal, settings.redactor)
        parts.callback(self._journal.close)
        self._court = Court()
        recorder = self._recorder = Recorder(self._journal.append, self._court)
        outlets = self._outlets = Outlets(self._court, folder.path.resolve().name, options, parts)
        guardian = Guardian()
        parts.callback(guardian.close)
        companions = self._companions = Companions(settings, recorder, guardian, parts)
        settings = self._settings = companions.settings
        probe = open_probe(options, bool(settings.command), guardian, parts)
        if settings.command:
            probing = probe_environment(probe.directory, settings.env) if probe else {}
            env = {**settings.env, **probing}
            self._server: Server = LaunchedServer(settings.command, env, guardian)
        else:
            self._server = Server(options.pid)
        log_copy = LogCopy(folder.path / "server.log", settings.redactor)
        parts.callback(log_copy.close)
        self._log, pulse = LogWatcher(recorder, log_copy.write), Pulse()
        self._link = LoadLink(self._channel, recorder, pulse)
        self._other_load = companions.take_over(self._locust_end) if self._locust_end else None
        self._soak = (self._other_load or Soak)(
            settings,
            self._server,
            guardian,
            recorder,
            self._log,
            self._link,
            pulse,
            (*companions.handles, probe),
        )
        self._link.load_seconds = lambda: self._soak.run_clock.elapsed
        self._progress = Progress(
            self._court, lambda: self._soak.run_clock.elapsed, folder.path, outlets.url
        )
        recorder.listeners += [outlets.observe, self._progress.announce, self._fail_fast]
        self._soak.supervisor.stacks = StackSaver(self._server, folder.path, settings.redactor)
        self._start_locust = partial(
            start_locust, log=folder.path / "locust.log", guardian=guardian
        )

    async def _run(self, signals: AsyncIterator[signal.Signals]) -> None:
        try:
            async with anyio.create_task_group() as background:
                background.start_soon(self._stop_on_signal, signals)
                await self._soak.watch_log(background)
                self._record_start()
                if self._locust_end:
                    if not self._other_load:
                        self._locust = self._start_locust(self._locust_end)
                    background.start_soon(self._progress.keep_showing)
                background.start_soon(self._stop_with_load)
                background.start_soon(self._link.keep_tallying)
                with self._course:
                    await self._companions.start(background, self._link)
                    self._ending = await self._soak.run(background)
                    await self._companions.settle()
                self._link.set_pace(0, abandon=True)
                await until(lambda: self._link.is_drained or not self._link.has_reported, 5)
                background.cancel_scope.cancel()
        except ExceptionGroup as group:
            self._note_crash(group)
        finally:
            self._progress.close()
            self._record_end()
            await self._stop_processes()

    def _note_crash(self, group: ExceptionGroup[Exception]) -> None:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, UsageError) and not self._recorder.history.load:
            raise error
        traceback.print_exception(error)
        self._recorder.record(TesterError(clock.now(), "conductor", describe(error)))
        self._ending = ("broke", "the tester failed.")

    def _stop(self, ending: Ending, detail: str) -> None:
        self._ending = self._ending or (ending, detail)
        self._course.cancel()

    def _fail_fast(self, *_: object) -> None:
        judge = self._recorder.judge
        if judge.history.scenario.gate.fail_fast and judge.failing(judge.findings()):
            self._stop("stopped", "it was to stop at its first failure.")

    async def _stop_on_signal(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for received in signals:
            self._stop("stopped", f"it was stopped by {signal.Signals(received).name}.")

    async def _stop_with_load(self) -> None:
        await self._link.listen(self._on_stop_asked)
        self._stop("broke", "Locust exited.")

    def _on_stop_asked(self) -> None:
        history, soak = self._recorder.history, self._soak
        duration = history.scenario.duration
        has_run_its_course = duration is None or soak.run_clock.elapsed >= duration
        if has_run_its_course and history.load and history.is_serving and not soak.time_is_up:
            soak.time_is_up = True
        else:
            self._stop("stopped", "it was stopped from Locust.")

    def _record_start(self) -> None:
        settings = self._settings
        client = settings.scenario.client
        client = replace(client, headers=dict.fromkeys(client.headers, REDACTED))
        self._recorder.record(
            RunStarted(
                clock.now(),
                __version__,
                settings.scenario_name,
                replace(settings.scenario, client=client),
                settings.endpoint.url,
                hide_keys(settings.command),
                settings.options.strict,
                settings.options.preflight,
                settings.endpoint.direct_url,
                settings.baseline,
                soak_words(settings.options, hide_keys(settings.options.server_command)),
            )
        )

    def _record_end(self) -> None:
        self._log.close()
        self._link.tally(final=True)
        is_given = self._settings.options.server_log or self._settings.log_command
        if is_given and self._recorder.history.load and not self._log.tail:
            reason = "The log did not grow during the run. Is it the right one?"
            self._recorder.record(Skipped(clock.now(), "check", "logged-errors", reason))
        if self._journal.failure:
            self._recorder.record(TesterError(clock.now(), "journal", self._journal.failure))
        ending, detail = self._ending or ("broke", "it never began.")
        self._recorder.record(RunEnded(clock.now(), ending, detail, self._soak.run_clock.elapsed))

    async def _stop_processes(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._soak.api.close()
            if self._locust:
                # Locust takes this as its cue to write its table and leave.
                self._channel.close()
            await self._server.stop()
            await self._companions.stop()
            if locust := self._locust:
                if self._link.has_reported:
                    await until(lambda: locust.exit_status is not None, 5)
                await locust.stop()
