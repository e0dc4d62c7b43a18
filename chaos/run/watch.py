"""`vllm-chaos watch`: the monitors alone, beside a server that is not ours. It writes no file."""

import dataclasses
import socket
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import anyio
from msgspec.structs import replace

from chaos.config.settings import Settings, settings_from
from chaos.core.options import Options
from chaos.events import LoadStarted
from chaos.monitors.recorder import until
from chaos.report.exporters import Exporters
from chaos.report.watch_console import WatchConsole
from chaos.run.driver import Driver, RunEnd
from chaos.run.resume import Past
from chaos.run.runner import Runner, hold_signals
from chaos.run.startup import raise_if_misconfigured
from chaos.run.target_run import TargetRun
from chaos.run.targets import Monitor
from chaos.scenario import Duration
from chaos.target.models import choose_model
from chaos.util import clock
from chaos.util.durations import LONGEST
from chaos.util.errors import UsageError
from chaos.util.terminal import hide_secrets, survive_hangup

_RETRY, _FIRST_PATIENCE, _LISTING_INTERVAL = 1.0, 2.0, 30.0


def run_watch(options: Options) -> int:
    survive_hangup()
    settings = _without_load(settings_from(options))
    hide_secrets(settings.redactor)
    end, linger = anyio.run(_watch, settings)
    linger()
    return 0 if end.ending == "stopped" else 1


def _without_load(settings: Settings) -> Settings:
    timeouts = replace(settings.scenario.timeouts, startup=Duration(LONGEST))
    scenario = replace(
        settings.scenario, timeouts=timeouts, duration=None, workloads=[], faults=[], stages=[]
    )
    name = settings.options.scenario or ""
    return dataclasses.replace(settings, scenario=scenario, scenario_name=name)


async def _watch(settings: Settings) -> tuple[RunEnd, Callable[[], None]]:
    name = f"watch-{socket.gethostname()[:45]}-{urlsplit(settings.endpoint.url).port or 'web'}"
    with hold_signals() as signals, ExitStack() as resources:
        past = Past()
        exporters = Exporters(past.evaluator, past.meters, name, settings.options, resources)
        runner = Runner([settings], signals, resources, past)
        (run,) = runner.runs
        watch_console = WatchConsole(run.recorder.evaluator, exporters.url)
        run.recorder.listeners += [exporters.observe, watch_console.announce]
        (end,) = await runner.run([WatchDriver(run, watch_console.say)])
    return end, exporters.linger


class WatchDriver(Driver):
    """It waits for anything that waiting can mend, and never ends by itself."""

    sends_load = False

    def __init__(self, run: TargetRun, say: Callable[[str], None]) -> None:
        super().__init__(run)
        self._api = run.target.api
        self._wanted_model = run.settings.scenario.client.model
        self._say = say
        self._has_answered = False

    async def start_target(self) -> None:
        api, has_said = self._api, False
        while not (listing := await api.get("/v1/models")).ok:
            if listing.status == 404 and self._wanted_model:
                break
            raise_if_misconfigured(listing, api.url)
            if not has_said:
                has_said = True
                self._say(f"No server answers yet ({listing}). Waiting for one.")
            await anyio.sleep(_RETRY)
        api.model, _ = choose_model(listing, self._wanted_model)
        reply = await api.one_token(_FIRST_PATIENCE)
        raise_if_misconfigured(reply, api.direct_url)
        self._has_answered = reply.ok

    async def first_token(self) -> bool:
        await self.run.supervisor.note_up()
        if not self._has_answered:
            # Busy, or already hung: the liveness monitor can tell.
            self.run.liveness.wanted_after = clock.now()
        await self._note_model()
        return True

    async def drive(self) -> RunEnd:
        await self.keep_running(self._follow_model)
        return RunEnd("stopped")

    async def keep_running(self, monitor: Monitor) -> None:
        pause = _RETRY
        while True:
            try:
                await monitor()
            except Exception:
                self._say(f"A monitor failed and will be started again.\n{traceback.format_exc()}")
            await anyio.sleep(pause)
            pause = min(2 * pause, _LISTING_INTERVAL)

    async def _note_model(self) -> None:
        known, model = self.run.history.load, self._api.model
        version = await self._api.version()
        if not known or known.model != model or version not in (None, known.server_version):
            self.run.recorder.record(LoadStarted(clock.now(), model, version, [], [], []))

    async def _follow_model(self) -> None:
        """In the weeks of a watch, the server may come back with another model or key."""
        was_refused = False
        while True:
            await until(lambda: self.run.history.outage, _LISTING_INTERVAL)
            await anyio.sleep(_RETRY)
            listing = await self._api.get("/v1/models")
            if listing.status in (401, 403) and not was_refused:
                was_refused = True
                self._say("The server now refuses the API key, so a hang would go unnoticed.")
            if listing.ok:
                was_refused = False
                with suppress(UsageError):
                    self._api.model, _ = choose_model(listing, self._wanted_model)
                await self._note_model()
