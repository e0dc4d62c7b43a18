"""Gives the mcp workload its tool server, and turns the ledger into events."""

from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import anyio
from anyio.abc import TaskGroup

from chaos.events import OpenSession, TesterError, ToolLedger
from chaos.monitors.recorder import Recorder, until
from chaos.run.companions import Companion, CompanionSetup
from chaos.run.load_link import LoadLink
from chaos.target.address import base_url, is_local, option_values
from chaos.target.serve_command import split_serve
from chaos.toolserver.access import shared_token
from chaos.toolserver.handle import ControlError, LaunchedToolServer, ToolServer
from chaos.toolserver.serve import require_sdk
from chaos.util import clock
from chaos.util.errors import UsageError
from chaos.util.terminal import say
from chaos.workloads.mcp import REQUEST_ID_PREFIX

PARSER_VARIABLE = "VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT"
_FLAG = "--tool-server"
_TICK = 1.0
_TICKS_BETWEEN_READINGS = 10


class Audit:
    """Reads the ledger into the journal, through restarts of either server."""

    def __init__(self, tools: ToolServer, recorder: Recorder) -> None:
        self._tools = tools
        self._recorder = recorder
        self._instance = ""
        self._calls = 0
        # Sessions up to this number have been reported.
        self._reported = 0

    async def read(self, is_quiet: bool = False) -> int:
        """How many of our sessions are open. At a quiet point, each is recorded as left open."""
        # A session from before the server's last start is of a process that is gone.
        within = clock.now() - (self._recorder.history.up_since or clock.now())
        page = await self._tools.read(prefix=REQUEST_ID_PREFIX, within=within, after=self._reported)
        if page.instance != self._instance:
            self._instance, self._calls = page.instance, 0
            if self._reported:
                self._reported = 0
                return await self.read(is_quiet)
        reading = ToolLedger(clock.now(), calls=page.calls - self._calls)
        self._calls = page.calls
        if is_quiet and page.open_sessions:
            self._reported = page.newest_open
            reading.left_open = page.open_sessions
            reading.oldest = [
                OpenSession(entry.request_id, entry.age, entry.calls, entry.fault)
                for entry in page.oldest_open
            ]
        if reading.calls or reading.left_open:
            self._recorder.record(reading)
        return page.open_sessions

    async def begin(self) -> None:
        """Calls from before the run are not the run's."""
        page = await self._tools.read()
        self._instance, self._calls = page.instance, page.calls
        self._recorder.record(ToolLedger(clock.now()))


class ToolCompanion(Companion):
    handle: ToolServer | None = None

    def __init__(self, setup: CompanionSetup) -> None:
        settings, recorder = setup.settings, setup.recorder
        command, env = settings.command, settings.env
        lacks_one = bool(split_serve(command)) and not option_values(command, _FLAG)
        if given := settings.options.tool_server:
            url = base_url(given if "://" in given else f"http://{given}").removesuffix("/sse")
            self.handle = ToolServer(url, shared_token(is_local(url)))
        elif lacks_one:
            require_sdk()
            self.handle = LaunchedToolServer(setup.guardian)
        self._additions = []
        if self.handle and lacks_one:
            flag = [_FLAG, urlsplit(self.handle.url).netloc]
            command = [*command, *flag]
            self._additions.append(" ".join(flag))
        if settings.options.standin and PARSER_VARIABLE not in env:
            env = {**env, PARSER_VARIABLE: "1"}
            self._additions.append(f"{PARSER_VARIABLE}=1")
        self.settings = replace(settings, command=command, env=env)
        self._recorder = recorder
        self._audit = Audit(self.handle, recorder) if self.handle else None
        self._watching: anyio.CancelScope | None = None

    async def start(self, background: TaskGroup, link: LoadLink) -> None:
        if self._additions:
            say(f"For the mcp workload, vLLM gets {' and '.join(self._additions)}")
        if self.handle and self._audit:
            await self.handle.start()
            await self._audit.begin()
            self._watching = anyio.CancelScope()
            background.start_soon(self._watch, self.handle, self._audit, link, self._watching)

    async def settle(self) -> None:
        if not (self._audit and self._watching):
            return
        self._watching.cancel()
        history = self._recorder.history
        try:
            for _ in range(round(history.scenario.timeouts.idle / _TICK)):
                if not await self._audit.read():
                    break
                await until(lambda: False, _TICK)
            await self._audit.read(is_quiet=history.is_serving)
        except ControlError as error:
            self._recorder.record(TesterError(clock.now(), "tool server", str(error)))

    async def stop(self) -> None:
        if self.handle:
            await self.handle.stop()

    async def _watch(
        self, tools: ToolServer, audit: Audit, link: LoadLink, scope: anyio.CancelScope
    ) -> None:
        history = self._recorder.history
        # Counted in ticks, so that time in which we did not run is left out.
        ticks, quiet_for = 0, 0.0
        with scope:
            while True:
                await anyio.sleep(_TICK)
                await self._revive(tools)
                at_rest = link.pace.users == 0 and link.is_drained and not history.faults.open
                ticks += 1
                quiet_for = quiet_for + _TICK if at_rest and history.is_serving else 0.0
                is_quiet = quiet_for >= history.scenario.timeouts.idle
                if history.load and (is_quiet or ticks % _TICKS_BETWEEN_READINGS == 0):
                    # Only the last reading must succeed: a fault may have the server down.
                    with suppress(ControlError):
                        await audit.read(is_quiet)

    async def _revive(self, tools: ToolServer) -> None:
        if isinstance(tools, LaunchedToolServer) and tools.has_exited and not tools.is_killed:
            self._recorder.record(TesterError(clock.now(), "tool server", "it exited by itself."))
            with suppress(UsageError):
                await tools.start()
