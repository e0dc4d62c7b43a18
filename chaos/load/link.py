"""Locust's end of the socket to the controller."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import gevent
from gevent import socket
from gevent.event import Event
from gevent.lock import Semaphore
from locust.stats import RequestStats

from chaos import wire
from chaos.core.run_view import RunView
from chaos.load.table import show_failures

logger = logging.getLogger("vllm-chaos")
_VIEW_PATIENCE = 1.0


class Load(Protocol):
    """The local runner's Sender, or the master's Relay."""

    def obey(self, message: wire.ToLoad) -> None: ...

    def close(self) -> None: ...


class Link:
    """Open until either side closes the socket."""

    def __init__(
        self, channel: socket.socket, stats: RequestStats, make_load: "Callable[[Link], Load]"
    ) -> None:
        # That of the first server to be ready.
        self.plan: wire.Plan | None = None
        # What the controller last said of the run.
        self.view: RunView | None = None
        self.result: wire.Concluded | None = None
        self.error = ""
        self.is_stopping = False
        self.closed = Event()
        self._stats = stats
        self._view_is_in = Event()
        self._view_is_in.set()
        self._planned_or_closed = Event()
        self._channel = channel
        self._sending = Semaphore()
        gevent.spawn(self._listen, make_load(self))

    def wait_for_plan(self) -> wire.Plan | None:
        """None when the run is over, or never began."""
        self._planned_or_closed.wait()
        return None if self.closed.is_set() else self.plan

    def ask_to_stop(self) -> None:
        self.is_stopping = True
        self.send(wire.StopAsked())

    def renew_view(self) -> None:
        """A controller that is busy leaves the old one in place."""
        if self._view_is_in.is_set() and not (self.result or self.closed.is_set()):
            self._view_is_in.clear()
            self.send(wire.ViewAsked())
            self._view_is_in.wait(_VIEW_PATIENCE)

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
        match message:
            case wire.Failures():
                show_failures(self._stats, message)
            case wire.Viewed():
                self.view = message.view
                self._view_is_in.set()
            case wire.Concluded():
                self.result = message
                logger.info(
                    "Verdict: %s. Run folder: %s", message.assessment.verdict, message.folder
                )
            case wire.NotStarted():
                self.error = message.error
                logger.error("%s", message.error)
            case _:
                load.obey(message)
        if isinstance(message, wire.Plan):
            self.plan = self.plan or message
            self._planned_or_closed.set()
