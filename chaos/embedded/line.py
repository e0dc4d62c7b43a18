"""A socket that is polled, so that neither end can hold the controller up."""

import socket
from contextlib import suppress
from typing import Generic

from chaos.wire import Inbox, Incoming


class PolledSocket(Generic[Incoming]):
    def __init__(self, channel: socket.socket, inbox: Inbox[Incoming]) -> None:
        self.is_closed = False
        self._channel = channel
        self._inbox = inbox
        self._outbox = b""
        channel.setblocking(False)

    def send(self, line: bytes) -> None:
        self._outbox += line
        with suppress(OSError):
            self._outbox = self._outbox[self._channel.send(self._outbox) :]

    def receive(self) -> list[Incoming]:
        self.send(b"")
        try:
            data = self._channel.recv(1 << 22)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if not data:
            self.close()
        return self._inbox.feed(data)

    def close(self) -> None:
        self.is_closed = True
        self._channel.close()
