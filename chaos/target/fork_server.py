"""A launched vLLM that restarts quickly, since it is forked from a process that has imported it."""

import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio

from chaos.forkserver import main
from chaos.target.child import Child, ForkedChild
from chaos.target.guardian import Guardian
from chaos.target.server import LaunchedServer


class ForkedServer(LaunchedServer):
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        guardian: Guardian,
        modules: Sequence[str],
        timeout: float,
    ) -> None:
        """`command` is a Python, then a script or `-m MODULE`. `modules` get `timeout` to load."""
        super().__init__(command, env, guardian)
        self._modules = modules
        self._timeout = timeout
        self._fork_server: Child | None = None
        self._channel, self._their_channel = socket.socketpair()
        # Open while the server starts its engines and workers.
        self._starting: int | None = None

    async def _launch(self) -> Child:
        if self._fork_server is None:
            await self._preload()
        self.note_up()
        theirs, self._starting = os.pipe()
        try:
            return ForkedChild(main.request_fork(self._channel, [theirs]), self._guardian)
        except OSError:  # The fork server is gone, which costs only time.
            return await super()._launch()
        finally:
            os.close(theirs)

    async def _preload(self) -> None:
        python, *program = self.command
        with self._their_channel:
            fd = self._their_channel.fileno()
            argv = [python, main.__file__, str(fd), ",".join(self._modules), *program]
            self._fork_server = Child(argv, self._guardian, self._output_sink, self.env, [fd])
        with anyio.move_on_after(self._timeout), suppress(OSError):
            await anyio.wait_readable(self._channel)
            if self._channel.recv(16):
                return
        self._channel.close()
        await self._fork_server.stop()

    def note_up(self) -> None:
        if self._starting is not None:
            os.close(self._starting)
            self._starting = None

    async def close(self) -> None:
        self.note_up()
        await super().close()
        self._channel.close()
        self._their_channel.close()
        if self._fork_server:
            await self._fork_server.stop()
