"""The course of `vllm-chaos watch`: the watchers alone, beside a server that is not ours."""

import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from chaos import clock
from chaos.config.settings import Settings
from chaos.errors import UsageError
from chaos.events import Listening, LoadStarted
from chaos.run.key_file import KeyFile
from chaos.run.startup import raise_if_misconfigured
from chaos.run.supervisor import Supervisor
from chaos.scenario import Duration
from chaos.target.api import ServerApi
from chaos.target.fit import choose_model
from chaos.target.guardian import Guardian
from chaos.target.probe import Probe
from chaos.target.server import Server
from chaos.watch.liveness import LivenessMonitor
from chaos.watch.liveness_state import LivenessState
from chaos.watch.log import LogWatcher
from chaos.watch.log_command import LogCommand
from chaos.watch.log_file import LogFile
from chaos.watch.metrics import watch_metrics
from chaos.watch.probe import ProbeWatcher
from chaos.watch.processes import watch_processes
from chaos.watch.recorder import Recorder, until
from chaos.watch.resources import watch_resources

_FOR_EVER = Duration(100 * 365 * 86400)
_RETRY, _FIRST_PATIENCE, _LISTING_INTERVAL = 1.0, 2.0, 30.0

Watcher = Callable[[], Awaitable[None]]


class _NoLoad:
    waiting = 0
    is_current = is_answered = True

    def set_pace(self, users: int | None, *, abandon: bool = False) -> None:
        pass


class Vigil:
    def __init__(self, settings: Settings, recorder: Recorder, say: Callable[[str], None]) -> None:
        scenario = settings.scenario
        self.api = ServerApi(
            settings.endpoint, scenario.timeouts.connect, scenario.client.extra_body
        )
        if scenario.client.api_key_file:
            self.api.on_refused_key = KeyFile(settings, self.api, lambda _: None).reread
        self.log = LogWatcher(recorder, keep_copy=lambda _: None)
        self._settings = settings
        self._recorder = recorder
        self._say = say
        self._server = Server(settings.options.pid)
        self._liveness = LivenessState()
        endless = replace(scenario.timeouts, startup=_FOR_EVER)
        self._supervisor = Supervisor(
            self._server, self.api, recorder, self.log, _NoLoad(), self._liveness, endless
        )

    async def keep(self, group: TaskGroup, guardian: Guardian, probe: Probe | None) -> None:
        """Returns with the watchers in `group`. Raises UsageError for what waiting can't mend."""
        api, recorder, liveness = self.api, self._recorder, self._liveness
        await self._follow_log(group, guardian)
        await self._meet_server()
        timeouts = self._settings.scenario.timeouts
        watchers: list[Watcher] = [
            self.log.run,
            self._supervisor.keep_serving,
            self._follow_model,
            LivenessMonitor(api, recorder, liveness, timeouts, on_answer=lambda *_: None).run,
            partial(watch_metrics, api, recorder, liveness),
            partial(watch_resources, self._server, api, recorder),
        ]
        if self._server.tree:
            watchers.append(partial(watch_processes, self._server, recorder))
        if probe:
            watchers.append(ProbeWatcher(probe, recorder).run)
        for watcher in watchers:
            group.start_soon(self._for_ever, watcher)

    async def _follow_log(self, group: TaskGroup, guardian: Guardian) -> None:
        recorder, take = self._recorder, self.log.take
        if path := self._settings.options.server_log:
            file = LogFile(Path(path))
            self.log.identify(group, self.api, past=file.start())
            group.start_soon(self._for_ever, partial(file.follow, recorder, take))
            recorder.sight("log", True)
        elif argv := self._settings.log_command:
            self.log.identify(group, self.api)
            await group.start(LogCommand(argv, guardian, recorder).follow, take)

    async def _meet_server(self) -> None:
        api, wanted, has_said = self.api, self._settings.scenario.client.model, False
        while not (listing := await api.get("/v1/models")).ok:
            if listing.status == 404 and wanted:
                break
            raise_if_misconfigured(listing, api.url)
            if not has_said:
                has_said = True
                self._say(f"No server answers yet ({listing}). Waiting for one.")
            await anyio.sleep(_RETRY)
        api.model, _ = choose_model(listing, wanted)
        reply = await api.one_token(_FIRST_PATIENCE)
        raise_if_misconfigured(reply, api.direct_url)
        self._recorder.record(Listening(clock.now()))
        await self._supervisor.note_up()
        if not reply.ok:
            # Busy, or already hung: the liveness watcher can tell.
            self._liveness.wanted_after = clock.now()
        await self._note_model()

    async def _note_model(self) -> None:
        known, model = self._recorder.history.load, self.api.model
        version = await self.api.version()
        if not known or known.model != model or version not in (None, known.server_version):
            self._recorder.record(LoadStarted(clock.now(), model, version, [], [], []))

    async def _follow_model(self) -> None:
        """In the weeks of a watch, the server may come back with another model or key."""
        history, was_refused = self._recorder.history, False
        while True:
            await until(lambda: history.outage, _LISTING_INTERVAL)
            await anyio.sleep(_RETRY)
            listing = await self.api.get("/v1/models")
            if listing.status in (401, 403) and not was_refused:
                was_refused = True
                self._say("The server now refuses the API key, so a hang would go unnoticed.")
            if listing.ok:
                was_refused = False
                with suppress(UsageError):
                    self.api.model, _ = choose_model(listing, history.scenario.client.model)
                await self._note_model()

    async def _for_ever(self, watcher: Watcher) -> None:
        pause = _RETRY
        while True:
            try:
                await watcher()
            except Exception:
                self._say(f"A watcher failed and will be started again.\n{traceback.format_exc()}")
            await anyio.sleep(pause)
            pause = min(2 * pause, _LISTING_INTERVAL)
