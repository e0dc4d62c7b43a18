"""Sets up a server and a load for trials of one bundle, and takes them down on every way out."""

import dataclasses
import signal
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from chaos.checks.base import cause_of
from chaos.checks.outages import Outage
from chaos.config.overrides import override
from chaos.config.settings import Settings, settings_from
from chaos.errors import UsageError, first_error
from chaos.events import Aftermath, Event, TesterError
from chaos.options import Options
from chaos.repro.course import ReplayCourse
from chaos.run.bundle import Bundle
from chaos.run.folder import RunFolder
from chaos.run.journal import redacted
from chaos.run.lane import Lane
from chaos.run.load_channel import LoadChannel
from chaos.run.locust_process import Locust
from chaos.scenario import Duration, Scenario, WorkloadChoice
from chaos.sections import convert
from chaos.target.guardian import Guardian
from chaos.watch.recorder import Recorder
from chaos.workloads import WORKLOADS

# How long an attached server gets to come back, unless --startup-timeout says that it will.
_BRIEF_WAIT = Duration(4)
Job = Callable[[ReplayCourse], Awaitable[None]]


class Outcome(NamedTuple):
    course: ReplayCourse
    # Why the job did not run to its end, if so.
    cut_short: str | None
    # The server died of the finding before any trial, on the one-token request.
    shown_at_once: bool


def settings_for(bundle: Bundle, options: Options) -> Settings:
    """Nothing that a bundle names is run or opened: no command, plugin or file."""
    settings = settings_from(options)
    known = {kind.name for kind in WORKLOADS} - {"own", "threads"}
    workloads = [one for one in bundle.workloads if one.name in known] or [WorkloadChoice("chat")]
    timeouts = replace(bundle.timeouts, startup=None)
    if cause_of(bundle.finding.signature) == "hang":
        # Every trial meets a server that has just started.
        timeouts = replace(timeouts, slow_start=timeouts.stall)
    for one in workloads:
        convert(one.options, WORKLOADS[one.name].Options, f"The bundle's workloads.{one.name}")
    base = Scenario(timeouts=timeouts, workloads=workloads)
    scenario = override(base, base, options)
    if not settings.command and not scenario.timeouts.startup:
        scenario = replace(scenario, timeouts=replace(scenario.timeouts, startup=_BRIEF_WAIT))
    return dataclasses.replace(settings, scenario=scenario, names_workloads=True)


def run_on_rig(bundle: Bundle, settings: Settings, say: Callable[[str], None], job: Job) -> Outcome:
    async def run() -> Outcome:
        return await _Rig(bundle, settings, say).run(job)

    return anyio.run(run)


class _Rig:
    def __init__(self, bundle: Bundle, settings: Settings, say: Callable[[str], None]) -> None:
        self._bundle = bundle
        self._settings = settings
        self._say = say
        self._scope = anyio.CancelScope()
        self._cut_short: str | None = None

    async def run(self, job: Job) -> Outcome:
        with ExitStack() as parts:
            signals = parts.enter_context(anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
            folder = RunFolder(parts.enter_context(tempfile.TemporaryDirectory()))
            parts.callback(folder.unlock)
            recorder = Recorder(partial(redacted, redactor=self._settings.redactor))
            recorder.listeners.append(self._observe)
            guardian = Guardian()
            parts.callback(guardian.close)
            ours, theirs = map(parts.enter_context, socket.socketpair())
            channel = LoadChannel(ours, recorder.record)
            course = partial(ReplayCourse, self._bundle, job)
            lane = Lane(self._settings, recorder, channel, None, folder, guardian, parts, course)
            assert isinstance(lane.soak, ReplayCourse)
            lane.soak.log_copy = folder.server_log(0)
            locust = Locust(theirs, self._settings, folder.path, guardian)
            try:
                await self._run(lane, channel, signals)
            finally:
                with anyio.CancelScope(shield=True):
                    await lane.stop()
                    await locust.stop()
        if lane.ending and lane.ending[0] == "gave-up":
            self._cut_short = self._cut_short or self._why_gone(lane.ending[1])
        at_once = not lane.soak.trials and lane.soak.has_shown()
        return Outcome(lane.soak, self._cut_short, at_once)

    async def _run(
        self, lane: Lane, channel: LoadChannel, signals: AsyncIterator[signal.Signals]
    ) -> None:
        async def stop_on_signal() -> None:
            async for received in signals:
                self._stop(f"it was stopped by {signal.Signals(received).name}.")

        async def stop_with_load() -> None:
            await channel.listen(lambda: None)
            self._stop("Locust exited.")

        self._say("Starting the server" if lane.server.is_launched else "Attaching to the server")
        try:
            async with anyio.create_task_group() as background:
                background.start_soon(stop_on_signal)
                background.start_soon(stop_with_load)
                await lane.begin(background)
                with self._scope:
                    await lane.run(background)
                background.cancel_scope.cancel()
        except* UsageError as group:
            raise first_error(group) from None

    def _observe(self, event: Event, _: Outage | None) -> None:
        if isinstance(event, TesterError):
            self._stop(f"the {event.part} failed: {event.error}")
        elif isinstance(event, Aftermath) and not self._settings.command:
            self._say("The server is down. Its own supervisor must bring it back.")

    def _stop(self, why: str) -> None:
        self._cut_short = self._cut_short or why
        self._scope.cancel()

    def _why_gone(self, detail: str) -> str:
        if self._settings.command or self._settings.options.startup_timeout:
            return detail
        return f"{detail} Launch it after --, or wait for its supervisor with --startup-timeout."
