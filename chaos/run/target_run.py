"""All that a run has for one of its targets, from its first event to its last."""

import socket
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from random import Random

from anyio.abc import TaskGroup

from chaos import __version__, wire
from chaos.config.secrets import as_stored, hide_keys
from chaos.config.settings import Settings
from chaos.events import Ending, RunEnded, RunResumed, RunStarted
from chaos.faults import FaultContext
from chaos.monitors.idle_probe import IdleProbe
from chaos.monitors.liveness import LivenessMonitor
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.log import LogMonitor
from chaos.monitors.metrics import watch_metrics
from chaos.monitors.probe import ProbeMonitor
from chaos.monitors.recorder import Recorder
from chaos.monitors.resources import watch_resources
from chaos.monitors.stacks import StackSaver
from chaos.protocol.request import priority_of
from chaos.report.commands import soak_words
from chaos.run.companions import Companions
from chaos.run.injector import Injector
from chaos.run.load_channel import LoadChannel
from chaos.run.load_link import LoadLink
from chaos.run.run_clock import RunClock
from chaos.run.supervisor import Supervisor
from chaos.run.targets import Monitor, Target
from chaos.store.folder import RunFolder
from chaos.store.log_copy import LogCopy
from chaos.target.guardian import Guardian
from chaos.util import clock


class TargetRun:
    # Those behind it, if it is a fleet's router.
    replicas: Sequence["TargetRun"] = ()

    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        channel: LoadChannel,
        locust_end: socket.socket | None,
        folder: RunFolder | None,
        guardian: Guardian,
        resources: ExitStack,
        target: Target | None = None,
    ) -> None:
        """`target` follows from the settings. One that brings its own load takes `locust_end`."""
        self.recorder, self.history = recorder, recorder.history
        self.companions = Companions(settings, recorder, guardian, resources)
        target = self.target = target or self.companions.target(locust_end)
        settings = self.settings = target.settings
        # Its driver has come to an end.
        self.is_over = False
        self.clock = RunClock(self.recorder.state.load_seconds)
        liveness = self.liveness = LivenessState()
        link = self.link = LoadLink(channel, recorder, liveness, self.clock, target.api)
        target.key_file.listeners.append(lambda headers: link.send(wire.NewHeaders(headers)))
        stacks = None
        if folder:
            path, omit_prompts = (
                folder.server_log(recorder.replica, settings.name),
                settings.options.omit_prompts,
            )
            copy = LogCopy(path, settings.redactor, omit_prompts=omit_prompts)
            self.log = LogMonitor(recorder, resources.enter_context(closing(copy)).write)
            stacks = StackSaver(target.server, folder.path, settings.redactor)
        else:
            self.log = LogMonitor(recorder, keep_copy=lambda _: None)
        self.supervisor = Supervisor(target, recorder, self.log, link, liveness, stacks)
        priority = priority_of(settings.scenario.client.extra_body)
        self.liveness_monitor = LivenessMonitor(
            target.api,
            recorder,
            liveness,
            settings.scenario.timeouts,
            partial(link.classifier.stalls.note_finished, priority=priority),
            self.clock.paused,
        )
        handles = (link.orders, *self.companions.handles, target.probe)
        rng = Random(settings.scenario.seed)
        self.reach = FaultContext(
            target.server, target.api, guardian, rng, handles, recorder.record
        )
        self.injector = Injector(self.reach, recorder, self.clock, liveness)

    async def begin(self, background: TaskGroup, watching: bool) -> list[Monitor]:
        """Records the start, and returns the monitors of the log."""
        history, recorder = self.history, self.recorder
        if history.has_started:
            recorder.record(RunResumed(clock.now(), history.now, recorder.state.load_seconds))
        if monitors := await self.target.open_log(self.log, recorder, background):
            recorder.note_source("log", True)
        elif "log" in history.sources.ever_seen:
            recorder.note_source("log", False, "The run was resumed without it.")
        if not history.has_started:
            self._record_start(watching)
        return monitors

    def monitors(self) -> list[Monitor]:
        """Those that start once the target has given a token."""
        target, recorder = self.target, self.recorder
        monitors: list[Monitor] = [
            partial(watch_resources, target.server, target.api, recorder, target.probe)
        ]
        if target.serves_http:
            monitors.append(partial(watch_metrics, target.api, recorder, self.liveness))
            if target.probe:
                monitors.append(ProbeMonitor(target.probe, recorder, target.server).run)
        return monitors

    def idle_probe(self, context_length: int) -> IdleProbe:
        is_ours = self.target.server.is_launched
        return IdleProbe(self.target.api, self.recorder, context_length, is_ours, self.log)

    def record_end(self, ending: Ending, detail: str) -> None:
        self.log.close()
        if not self.history.router:
            self.link.tally(final=True)
        self.recorder.record(RunEnded(clock.now(), ending, detail, self.clock.elapsed))

    async def stop(self) -> None:
        await self.target.api.close()
        await self.target.server.close()
        await self.companions.stop()

    def _record_start(self, watching: bool) -> None:
        settings = self.settings
        self.recorder.record(
            RunStarted(
                clock.now(),
                __version__,
                settings.scenario_name,
                as_stored(settings.scenario),
                settings.endpoint.url,
                hide_keys(settings.command),
                settings.options.strict,
                settings.options.preflight,
                settings.endpoint.direct_url,
                settings.baseline,
                soak_words(settings.options, hide_keys(settings.options.server_command)),
                watching,
                simulator=settings.simulator,
                role=settings.role,
                name=settings.name,
            )
        )
