"""An engine inside a process of ours, with no HTTP server. Faults and restarts are as usual."""

from contextlib import ExitStack

from chaos.config.settings import Settings
from chaos.embedded.load import EmbeddedLoad
from chaos.faults import FaultContext
from chaos.monitors.log import LogMonitor
from chaos.monitors.recorder import until
from chaos.run.planning import Planned
from chaos.run.selection import select
from chaos.run.startup import start_failure
from chaos.run.targets import LaunchedTarget
from chaos.target.api import Reply, ServerApi
from chaos.target.capabilities import Capabilities
from chaos.target.guardian import Guardian
from chaos.util.durations import format_duration
from chaos.util.errors import UsageError
from chaos.wire import Endpoint, Plan, Profile


class _EngineApi(ServerApi):
    """Answers the supervisor from what the engine's process last said. It opens no connection."""

    def __init__(self, load: EmbeddedLoad) -> None:
        super().__init__(Endpoint(""), 0, {})
        self._load = load

    async def one_token(self, timeout: float | None, *_: object, **__: object) -> Reply:
        if self._load.engine:
            return Reply(200)
        return Reply(failure="refused", detail="the engine is not ready")

    async def get(self, path: str, timeout: float = 10) -> Reply:
        return Reply(404)


class EmbeddedTarget(LaunchedTarget):
    serves_http = False

    def __init__(
        self, settings: Settings, guardian: Guardian, resources: ExitStack, load: EmbeddedLoad
    ) -> None:
        super().__init__(settings, guardian, resources, _EngineApi(load))
        self._load = load
        self._version: str | None = None

    async def start(self, log: LogMonitor) -> None:
        load, server = self._load, self.server
        await server.start()
        limit = self.settings.scenario.timeouts.startup_limit
        if not await until(lambda: load.engine or server.has_exited or log.tells_of_death, limit):
            raise UsageError(
                f"The engine did not come up in {format_duration(limit)}. "
                "Raise --startup-timeout if it needs longer."
            )
        if load.engine is None:
            raise await start_failure(self.settings, server, log)
        self.api.model, self._version = load.engine.model, load.engine.version
        log.identity.confirm()  # The process itself logs what its calls raise.

    async def plan(self, reach: FaultContext) -> Planned:
        """Its load needs only a pace, and takes nothing from the plan."""
        settings, selection = self.settings, select(self.settings, Capabilities(), reach, None)
        plan = Plan(
            settings.endpoint, Profile(self.api.model), 0, 0, settings.scenario.timeouts, []
        )
        return Planned(plan, selection, self._version, [])
