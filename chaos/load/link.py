"""Locust's end of the socket to the controller."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import gevent
from gevent import socket
from gevent.event import Event
from gevent.lock import Semaphore

from chaos import wire

logger = logging.getLogger("vllm-chaos")


class Load(Protocol):
    """The local runner's Sender, or the master's Relay."""

    def obey(self, message: wire.ToLoad) -> None: ...

    def close(self) -> None: ...


class Link:
    """Open until either side closes the socket."""

    def __init__(self, channel: socket.socket, make_load: "Callable[[Link], Load]") -> None:
        # That of the first server to be ready.
        self.plan: wire.Plan | None = None
        self.closed = Event()
        self._planned_or_closed = Event()
        self._channel = channel
        self._sending = Semaphore()
        gevent.spawn(self._listen, make_load(self))

    def wait_for_plan(self) -> wire.Plan | None:
        """None when the run is over, or never began."""
        self._planned_or_closed.wait()
        return None if self.closed.is_set() else self.plan

    def send(self, message: wire.Message) -> None:
        self.send_encoded(wire.encode(message))

    def send_encoded(self, line: bytes) -> None:
        with self._sending, suppress(OSError):
            self._channel.sendall(line)

    def _listen(self, load: Load) -> None:
        inbox = wire.load_inbox()
        try:
            with suppress(ConnectionError):
                while data := self._channel.recv(65536):
                    for message in inbox.feed(data):
                        self._take(message, load)
        finally:
            load.close()
            self._channel.close()
            self.closed.set()
            self._planned_or_closed.set()

    def _take(self, message: wire.ToLoad, load: Load) -> None:
        if isinstance(message, wire.Notice):
            logger.log(logging.ERROR if message.is_error else logging.INFO, "%s", message.text)
            return
        load.obey(message)
        if isinstance(message, wire.Plan):
            self.plan = self.plan or message
            self._planned_or_closed.set()
