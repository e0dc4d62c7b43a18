"""The course of a soak whose server is the driver. Faults, stages and restarts are as usual."""

from typing import Any

from anyio.abc import TaskGroup

from chaos import clock
from chaos.durations import format_duration
from chaos.embedded.load import EmbeddedLoad
from chaos.embedded.reports import Ready
from chaos.errors import UsageError
from chaos.events import Ending, Listening, LoadStarted
from chaos.run.selection import Selection, select
from chaos.run.soak import Soak
from chaos.run.startup import start_failure
from chaos.run.supervisor import Supervisor
from chaos.target.api import Reply, ServerApi
from chaos.target.fit import Fit
from chaos.watch.processes import watch_processes
from chaos.watch.recorder import until
from chaos.watch.resources import watch_resources
from chaos.wire import Endpoint


class _EngineApi(ServerApi):
    """Answers the supervisor from what the driver last said. It opens no connection."""

    def __init__(self, load: EmbeddedLoad) -> None:
        super().__init__(Endpoint(""), 0, {})
        self._load = load

    async def one_token(self, timeout: float | None) -> Reply:
        if self._load.engine:
            return Reply(200)
        return Reply(failure="refused", detail="the engine is not ready")

    async def _request(self, *_: object, **__: object) -> Reply:
        return Reply(404)


class EmbeddedSoak(Soak):
    def __init__(self, load: EmbeddedLoad, *parts: Any) -> None:
        super().__init__(*parts)
        self._load = load
        self.supervisor = Supervisor(
            self._server,
            _EngineApi(load),
            self._recorder,
            self._log,
            self._link,
            self._liveness,
            self._scenario.timeouts,
        )

    async def run(self, background: TaskGroup) -> tuple[Ending, str]:
        background.start_soon(self._load.run)
        await self._server.start()
        engine = await self._await_engine()
        self._log.identity.confirm()  # The driver itself logs what its calls raise.
        self._recorder.record(Listening(clock.now()))
        background.start_soon(watch_processes, self._server, self._recorder)
        background.start_soon(watch_resources, self._server, _EngineApi(self._load), self._recorder)
        if not await self.supervisor.first_token():
            return "gave-up", "the engine was lost before its first call."
        selection = select(self._settings, Fit(), self._reach, None)
        for skipped in selection.skipped:
            self._recorder.record(skipped)
        workloads = [choice.name for choice in selection.workloads]
        named, faults = selection.named, selection.fault_names
        self._recorder.record(
            LoadStarted(clock.now(), engine.model, engine.version, workloads, faults, named, {}, [])
        )

        async def selected() -> Selection:
            return selection

        return await self._under_supervision(selected)

    async def _await_engine(self) -> Ready:
        load, server, log = self._load, self._server, self._log
        limit = self._scenario.timeouts.startup_limit
        if not await until(lambda: load.engine or server.has_exited or log.tells_of_death, limit):
            raise UsageError(
                f"The engine did not come up in {format_duration(limit)}. "
                "Raise --startup-timeout if it needs longer."
            )
        if load.engine is None:
            raise await start_failure(self._settings, server, log)
        return load.engine
