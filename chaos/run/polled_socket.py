"""A socket that is polled, so that neither end can hold the controller up."""

import socket
from contextlib import suppress
from typing import Generic

import anyio

from chaos.wire import Inbox, Incoming


class PolledSocket(Generic[Incoming]):
    def __init__(self, channel: socket.socket, inbox: Inbox[Incoming]) -> None:
        self.is_closed = False
        self._channel = channel
        self._inbox = inbox
        self._outbox = b""
        channel.setblocking(False)

    async def wait(self) -> None:
        """Until it is time to `receive` again."""
        with anyio.move_on_after(0.05 if self._outbox else 1):
            await anyio.wait_readable(self._channel)

    def send(self, line: bytes) -> None:
        self._outbox += line
        if self._outbox:
            with suppress(OSError):
                self._outbox = self._outbox[self._channel.send(self._outbox) :]

    def receive(self) -> list[Incoming]:
        self.send(b"")
        try:
            data = self._channel.recv(1 << 18)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        self.is_closed = not data
        return self._inbox.feed(data)

    def close(self) -> None:
        self.is_closed = True
        self._channel.close()
