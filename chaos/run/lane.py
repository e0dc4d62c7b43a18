"""All that a run has for one of its servers, from its first event to its last."""

import socket
from contextlib import ExitStack

from anyio.abc import TaskGroup

from chaos import __version__, clock
from chaos.config.secrets import as_stored, hide_keys
from chaos.config.settings import Settings
from chaos.errors import UsageError
from chaos.events import Ending, RunEnded, RunResumed, RunStarted
from chaos.report.commands import soak_words
from chaos.run.companions import Companions, MakeSoak
from chaos.run.folder import RunFolder
from chaos.run.key_file import KeyFile
from chaos.run.load_channel import LoadChannel
from chaos.run.load_link import LoadLink
from chaos.run.log_copy import LogCopy
from chaos.run.soak import Soak
from chaos.target.fork_server import ForkedServer
from chaos.target.guardian import Guardian
from chaos.target.probe import open_probe, probe_environment
from chaos.target.server import LaunchedServer, Server
from chaos.target.simulator import modules_to_preload
from chaos.watch.liveness_state import LivenessState
from chaos.watch.log import LogWatcher
from chaos.watch.recorder import Recorder
from chaos.watch.stacks import StackSaver


class Lane:
    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        channel: LoadChannel,
        locust_end: socket.socket | None,
        folder: RunFolder,
        guardian: Guardian,
        parts: ExitStack,
        course: MakeSoak = Soak,
    ) -> None:
        """A workload's companion may take `locust_end`, to be the load in Locust's place."""
        self.recorder = recorder
        self.ending: tuple[Ending, str] | None = None
        # A server that was lost before the run was resumed must not hold up the others.
        self.may_be_gone = False
        companions = self._companions = Companions(settings, recorder, guardian, parts)
        settings = self.settings = companions.settings
        probe = open_probe(settings.options, bool(settings.command), guardian, parts)
        if settings.command:
            probing = probe_environment(probe.directory, settings.env) if probe else {}
            self.server: Server = _launched(settings, {**settings.env, **probing}, guardian)
        else:
            self.server = Server(settings.options.pid)
        log_path, omit_prompts = folder.server_log(recorder.replica), settings.options.omit_prompts
        log_copy = LogCopy(log_path, settings.redactor, omit_prompts=omit_prompts)
        parts.callback(log_copy.close)
        self.log, liveness = LogWatcher(recorder, log_copy.write), LivenessState()
        link = self.link = LoadLink(channel, recorder, liveness)
        other_load = companions.take_over(locust_end) if locust_end else None
        self.needs_locust = other_load is None
        handles = (*companions.handles, probe)
        soak = self.soak = (other_load or course)(
            settings, self.server, guardian, recorder, self.log, link, liveness, handles
        )
        link.load_seconds = lambda: soak.run_clock.elapsed
        link.shortages = soak.api.shortages
        soak.supervisor.stacks = StackSaver(self.server, folder.path, settings.redactor)
        if settings.scenario.client.api_key_file:
            key_file = KeyFile(settings, soak.api, link.send)
            soak.api.on_refused_key = link.on_refused_key = key_file.reread

    async def begin(self, background: TaskGroup) -> None:
        history = self.recorder.history
        if history.started:
            self.recorder.record(RunResumed(clock.now(), history.now, history.load_seconds))
        await self.soak.watch_log(background)
        if not history.started:
            self._record_start()
        background.start_soon(self.link.keep_tallying)

    async def run(self, background: TaskGroup) -> None:
        await self._companions.start(background, self.link)
        try:
            self.ending = await self.soak.run(background)
        except UsageError as error:
            if not self.may_be_gone:
                raise
            self.ending = ("gave-up", f"the server did not come back. {error}")
        await self._companions.settle()

    def record_end(self, ending: tuple[Ending, str]) -> None:
        """`ending` is the run's, for a server whose own course did not come to one."""
        self.log.close()
        self.link.tally(final=True)
        how, detail = self.ending or ending
        self.recorder.record(RunEnded(clock.now(), how, detail, self.soak.run_clock.elapsed))

    async def stop(self) -> None:
        await self.soak.api.close()
        await self.server.close()
        await self._companions.stop()

    def _record_start(self) -> None:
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
                simulator=settings.simulator,
            )
        )


def _launched(settings: Settings, env: dict[str, str], guardian: Guardian) -> LaunchedServer:
    if settings.simulator is None:  # CUDA does not survive a fork.
        return LaunchedServer(settings.command, env, guardian)
    modules = modules_to_preload(settings.simulator.name)
    timeout = settings.scenario.timeouts.startup_limit
    return ForkedServer(settings.command, env, guardian, modules, timeout)
