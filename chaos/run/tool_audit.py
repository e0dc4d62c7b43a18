"""Reads the ledger into the journal, through restarts of either server."""

from chaos.events import OpenSession, ToolLedger
from chaos.monitors.recorder import Recorder
from chaos.toolserver.handle import ToolServer
from chaos.util import clock
from chaos.workloads.mcp import REQUEST_ID_PREFIX


class Audit:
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
