"""Follows a command such as `kubectl logs -f`, and starts it again whenever it ends."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskStatus

from chaos.monitors.log_overlap import Overlaps, Printed
from chaos.monitors.recorder import Recorder, until
from chaos.target.child import Child
from chaos.target.guardian import Guardian
from chaos.util import clock
from chaos.util.errors import UsageError
from chaos.util.text import shorten

# The backlog is what comes before the first pause, unless the command says nothing for a while.
_FIRST_BYTES, _PAUSE, _LONGEST_BACKLOG = 5.0, 0.5, 60.0
# A backlog comes in a rush. A log that never pauses shows its end by slowing down.
_RUSH_BYTES = 256 * 1024
_KEPT_BACKLOG = 16 * 1024 * 1024
_LONGEST_RETRY_PAUSE = 10.0


class _Run:
    def __init__(self, child: Child, output: int) -> None:
        self.child = child
        self.stream = Printed()
        self.has_ended = False
        self._output = output

    async def read(self) -> bytes:
        await anyio.wait_readable(self._output)
        data = os.read(self._output, 1 << 20)
        self.stream.add(data)
        self.has_ended = not data
        return data

    async def why_it_ended(self) -> str:
        await until(lambda: self.child.exit_status is not None, 1)
        said = self.stream.tail.decode(errors="replace").strip().rpartition("\n")[2]
        status = self.child.exit_status
        return f"it exited with status {status}: {shorten(said, 200)}" if status else "it ended"


class LogCommand:
    def __init__(self, argv: list[str], guardian: Guardian, recorder: Recorder) -> None:
        self._argv = argv
        self._guardian = guardian
        self._recorder = recorder
        self._replays = Overlaps()

    async def follow(self, take: Callable[[bytes], None], *, task_status: TaskStatus[None]) -> None:
        """Counts as started once the first backlog, which is not the run's, has gone by."""
        is_first, pause = True, 0.5
        while True:
            async with self._started() as run:
                unseen = await self._read_backlog(run)
                if is_first:
                    if run.has_ended and "status" in (why := await run.why_it_ended()):
                        raise UsageError(f"--server-log-command failed: {why}")
                    self._recorder.note_source("log", True)
                    task_status.started()
                    is_first = False
                elif unseen:
                    take(unseen)
                while not run.has_ended:
                    self._recorder.note_source("log", True)
                    take(await run.read())
                    pause = 0.5
                self._replays.remember(run.stream)
                why = await run.why_it_ended()
            self._recorder.note_source(
                "log", False, f"The log command will be started again, as {why}"
            )
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY_PAUSE)

    async def _read_backlog(self, run: _Run) -> bytes:
        """The part of it that no earlier run of the command has printed."""
        backlog, deadline = bytearray(), clock.now() + _LONGEST_BACKLOG
        with anyio.move_on_after(_FIRST_BYTES):
            backlog += await run.read()
        while backlog and not run.has_ended and clock.now() < deadline:
            size = run.stream.size
            with anyio.move_on_after(_PAUSE):
                while not run.has_ended:
                    backlog += await run.read()
                    del backlog[: max(0, len(backlog) - _KEPT_BACKLOG)]
            has_slowed = run.stream.size - size < _RUSH_BYTES
            if has_slowed and not self._replays.is_still_repeating(run.stream):
                break
        return self._replays.unseen(bytes(backlog), run.stream.size - len(backlog))

    @asynccontextmanager
    async def _started(self) -> AsyncIterator[_Run]:
        output, sink = os.pipe()
        with open(output, "rb"):  # noqa: ASYNC230, PTH123  (only to close it)
            try:
                child = Child(self._argv, self._guardian, sink)
            finally:
                os.close(sink)
            try:
                yield _Run(child, output)
            finally:
                await child.stop()
