"""What a run tests: how it is reached and started, where its log is, and what load it can take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from anyio.abc import TaskGroup

from chaos.config.settings import Settings
from chaos.faults import FaultContext
from chaos.monitors.log import LogMonitor
from chaos.monitors.log_command import LogCommand
from chaos.monitors.log_file import LogFile
from chaos.monitors.recorder import Recorder
from chaos.run.key_file import KeyFile
from chaos.run.planning import Planned, make_plan
from chaos.run.startup import await_listing
from chaos.target.address import option_values, require_unused
from chaos.target.api import ServerApi
from chaos.target.fork_server import ForkedServer
from chaos.target.guardian import Guardian
from chaos.target.models import choose_model
from chaos.target.probe import Probe, open_probe, probe_environment
from chaos.target.server import LaunchedServer, Server
from chaos.target.simulator import modules_to_preload
from chaos.util.errors import UsageError

Monitor = Callable[[], Coroutine[None, None, None]]


class Target(ABC):
    # If not, it brings its own load and tells by itself whether it lives.
    serves_http: ClassVar[bool] = True

    def __init__(
        self, settings: Settings, server: Server, probe: Probe | None, api: ServerApi | None = None
    ) -> None:
        self.settings = settings
        self.server = server
        self.probe = probe
        self.key_file = KeyFile(settings)
        scenario = settings.scenario
        connect, extra_body = scenario.timeouts.connect, scenario.client.extra_body
        self.api = api or ServerApi(settings.endpoint, connect, extra_body, self.key_file.reread)
        self.key_file.listeners.append(self.api.set_headers)
        self._context_length: int | None = None

    @abstractmethod
    async def open_log(
        self, log: LogMonitor, recorder: Recorder, background: TaskGroup
    ) -> list[Monitor]:
        """The monitors that read its log. There are none if it has no log."""

    async def start(self, log: LogMonitor) -> None:
        """Returns once it listens. Raises UsageError if it never will."""
        await self.server.start()
        listing = await await_listing(self.settings, self.server, self.api, log)
        wanted = self.settings.scenario.client.model
        self.api.model, self._context_length = choose_model(listing, wanted)

    async def plan(self, reach: FaultContext) -> Planned:
        """The part of the scenario that it can take."""
        return await make_plan(self.settings, reach, self._context_length)


class AttachedTarget(Target):
    """A server that someone else runs and restarts."""

    def __init__(self, settings: Settings, guardian: Guardian, resources: ExitStack) -> None:
        probe = open_probe(settings.options, False, guardian, resources)
        super().__init__(settings, Server(settings.options.pid), probe)
        self._guardian = guardian

    async def open_log(
        self, log: LogMonitor, recorder: Recorder, background: TaskGroup
    ) -> list[Monitor]:
        if path := self.settings.options.server_log:
            file = LogFile(Path(path))
            log.identify(background, self.api, past=file.start())
            return [partial(file.follow, recorder, log.take), log.run]
        if argv := self.settings.log_command:
            log.identify(background, self.api)
            await background.start(LogCommand(argv, self._guardian, recorder).follow, log.take)
            return [log.run]
        return []


class LaunchedTarget(Target):
    """A server that we start, and restart when it is lost."""

    server: LaunchedServer

    def __init__(
        self,
        settings: Settings,
        guardian: Guardian,
        resources: ExitStack,
        api: ServerApi | None = None,
    ) -> None:
        probe = open_probe(settings.options, True, guardian, resources)
        env = dict(settings.env)
        env |= probe_environment(probe.directory, env) if probe else {}
        super().__init__(settings, _server_for(settings, env, guardian), probe, api)

    async def open_log(
        self, log: LogMonitor, recorder: Recorder, background: TaskGroup
    ) -> list[Monitor]:
        log.identify(background, self.api, is_own_output=True)
        return [partial(self.server.pump_output, log.take), log.run]

    async def start(self, log: LogMonitor) -> None:
        await self._require_vacant()
        await super().start(log)

    async def _require_vacant(self) -> None:
        """With --url, the port may belong to a gateway in front of the server."""
        settings, api = self.settings, self.api
        port = str(urlsplit(api.url).port)
        if not settings.options.url or port in option_values(settings.command, "--port"):
            require_unused(api.url)
        elif (await api.get("/v1/models", 2)).ok and (await api.get("/health", 2)).ok:
            raise UsageError(
                f"A server already answers at {api.url}, so the launched one would not be tested. "
                "Stop it, or leave out the command to attach to it."
            )


def _server_for(settings: Settings, env: dict[str, str], guardian: Guardian) -> LaunchedServer:
    if settings.simulator is None:  # CUDA does not survive a fork.
        return LaunchedServer(settings.command, env, guardian)
    modules = modules_to_preload(settings.simulator.name)
    timeout = settings.scenario.timeouts.startup_limit
    return ForkedServer(settings.command, env, guardian, modules, timeout)
