"""A fleet as the target of the load: its router, in front of replicas that are targets too."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from anyio.abc import TaskGroup

from chaos.config.fleet import RouterLaunch
from chaos.config.settings import Settings
from chaos.events import Outage
from chaos.monitors.log import LogMonitor
from chaos.monitors.recorder import Recorder, until
from chaos.run.supervisor import Supervisor
from chaos.run.target_run import TargetRun
from chaos.run.targets import Monitor, Target
from chaos.target.address import require_unused
from chaos.target.guardian import Guardian, RunCommand
from chaos.target.router_api import RouterApi
from chaos.target.server import LaunchedServer, Server
from chaos.util.files import write_whole


class RouterTarget(Target):
    api: RouterApi

    def __init__(
        self,
        settings: Settings,
        replicas: Sequence[TargetRun],
        guardian: Guardian,
        resources: ExitStack,
    ) -> None:
        self._replicas = replicas
        self._config_file = ""
        server = Server()
        if settings.router:
            command = self._write_config(settings.router, guardian, resources)
            server = LaunchedServer(command, settings.env, guardian)
        scenario, apis = settings.scenario, [replica.target.api for replica in replicas]
        api = RouterApi(
            settings.endpoint,
            scenario.timeouts.connect,
            scenario.client.extra_body,
            lambda: self.key_file.reread(),
            apis,
        )
        super().__init__(settings, server, None, api)

    def variables(self) -> dict[str, str]:
        """For the user's commands."""
        tree = self.server.tree
        return {
            "VLLM_CHAOS_ROUTER_URL": self.api.url,
            "VLLM_CHAOS_ROUTER_PID": str(tree.root.pid) if tree else "",
            "VLLM_CHAOS_ROUTER_CONFIG": self._config_file,
        }

    async def open_log(
        self, log: LogMonitor, recorder: Recorder, background: TaskGroup
    ) -> list[Monitor]:
        if isinstance(self.server, LaunchedServer):
            return [partial(self.server.pump_output, log.keep)]
        return []

    async def start(self, log: LogMonitor) -> None:
        """After its replicas, since some routers give up on one that does not answer."""
        await until(lambda: all(replica.history.is_serving for replica in self._replicas))
        if self.server.is_launched:
            require_unused(self.api.url)
        await super().start(log)

    def _write_config(
        self, router: RouterLaunch, guardian: Guardian, resources: ExitStack
    ) -> list[str]:
        """Returns the command."""
        folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="vllm-chaos-router-"))
        resources.callback(guardian.entrust(RunCommand(["rm", "-rf", "--", folder])))
        if router.config:
            self._config_file = str(Path(folder, "router.conf"))
            write_whole(Path(self._config_file), router.config.replace("{dir}", folder))
        return [
            word.replace("{dir}", folder).replace("{config}", self._config_file)
            for word in router.command
        ]


class RouterSupervisor(Supervisor):
    """A fleet that does not serve mostly waits for a replica, which has its own supervisor."""

    async def _await_exit(self, outage: Outage) -> None:
        pass

    async def _await_cause(self, outage: Outage) -> None:
        pass

    async def _orphans(self) -> list[str]:
        return []

    async def _health_lies(self) -> bool:
        return False

    async def _recover(self) -> bool:
        replicas, limit = self._history.replicas, self._history.scenario.fleet.rejoin
        while not self._server.has_exited:
            had_every_replica = all(replica.is_serving for replica in replicas)
            if await self._await_token(limit) is None:
                await self.note_up()
                return True
            if had_every_replica:
                break
        return await super()._recover()
