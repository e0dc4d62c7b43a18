"""Gives the mcp workload its tool server, and turns the ledger into events."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import anyio
from anyio.abc import TaskGroup

from chaos.config.settings import Settings
from chaos.events import TesterError
from chaos.monitors.recorder import Recorder, until
from chaos.report.progress import plain_console
from chaos.run.companions import Companion
from chaos.run.load_link import LoadLink
from chaos.run.tool_audit import Audit
from chaos.target.address import base_url, is_local, option_values
from chaos.target.guardian import Guardian
from chaos.target.serve_command import split_serve
from chaos.toolserver.access import shared_token
from chaos.toolserver.handle import ControlError, LaunchedToolServer, ToolServer
from chaos.toolserver.serve import require_sdk
from chaos.util import clock
from chaos.util.errors import UsageError

PARSER_VARIABLE = "VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT"
_FLAG = "--tool-server"
_TICK = 1.0
_TICKS_BETWEEN_READINGS = 10


class ToolCompanion(Companion):
    handle: ToolServer | None = None

    def __init__(
        self,
        settings: Settings,
        options: Mapping[str, Any],
        recorder: Recorder,
        guardian: Guardian,
        resources: ExitStack,
    ) -> None:
        command, env = settings.command, settings.env
        lacks_one = bool(split_serve(command)) and not option_values(command, _FLAG)
        if given := settings.options.tool_server:
            url = base_url(given if "://" in given else f"http://{given}").removesuffix("/sse")
            self.handle = ToolServer(url, shared_token(is_local(url)))
        elif lacks_one:
            require_sdk()
            self.handle = LaunchedToolServer(guardian)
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
            said = f"For the mcp workload, vLLM gets {' and '.join(self._additions)}"
            plain_console().print(f"{time.strftime('%H:%M:%S')} {said}")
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
