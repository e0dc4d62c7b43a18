"""The server's processes and output, whether we launch it or attach to it."""

import os
from collections.abc import Callable, Mapping, Sequence

import anyio
import psutil

from chaos.target.child import Child
from chaos.target.guardian import Guardian
from chaos.target.processes import ProcessTree, is_alive
from chaos.util.errors import UsageError


class Server:
    """A server that someone else runs. With a pid, its processes are in reach."""

    is_launched = False

    def __init__(self, pid: int | None = None) -> None:
        self.tree: ProcessTree | None = None
        if pid is not None:
            try:
                self.tree = ProcessTree(pid)
            except (psutil.Error, ValueError, OverflowError):
                raise UsageError(f"--pid {pid}: there is no such process here.") from None

    @property
    def has_exited(self) -> bool:
        return self.tree is not None and not is_alive(self.tree.root)

    @property
    def exit_status(self) -> int | None:
        return None

    async def start(self) -> None:
        """Nothing to do: restarting it is its supervisor's job."""

    def note_up(self) -> None:
        """It has given a token."""

    async def stop(self) -> None:
        """Nothing to do: it is not ours."""

    async def close(self) -> None:
        """Stops it for good."""
        await self.stop()


class LaunchedServer(Server):
    is_launched = True

    def __init__(self, command: Sequence[str], env: Mapping[str, str], guardian: Guardian) -> None:
        super().__init__()
        self.command = list(command)
        self.env = {**env, "PYTHONUNBUFFERED": "1"}
        self._guardian = guardian
        self._child: Child | None = None
        # One pipe for every lifetime, so that the log is one stream.
        self._output, self._output_sink = os.pipe()
        os.set_blocking(self._output, False)

    @property
    def exit_status(self) -> int | None:
        return self._child.exit_status if self._child else None

    async def start(self) -> None:
        self._child = await self._launch()
        self.tree = self._child.tree

    async def _launch(self) -> Child:
        return Child(self.command, self._guardian, self._output_sink, self.env)

    async def stop(self) -> None:
        if self._child:
            await self._child.stop()
            self._child = None

    def read_output(self) -> bytes:
        """Some of what it has written, or nothing."""
        try:
            return os.read(self._output, 1 << 20)
        except BlockingIOError:
            return b""

    async def pump_output(self, take: Callable[[bytes], None]) -> None:
        while True:
            await anyio.wait_readable(self._output)
            take(self.read_output())
