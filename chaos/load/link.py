"""The load's end of the socket to the conductor."""

import logging
from contextlib import suppress

import gevent
from gevent import socket
from gevent.event import Event
from gevent.lock import Semaphore
from gevent.pool import Group
from locust.env import Environment

from chaos import wire
from chaos.limits import raise_open_file_limit
from chaos.load.table import trim
from chaos.load.traffic import Traffic
from chaos.plugins import load_plugins

BATCH_INTERVAL = 0.25
logger = logging.getLogger("vllm-chaos")


class Link:
    """Obeys the conductor and reports to it, until either side closes the socket."""

    def __init__(self, channel: socket.socket, environment: Environment) -> None:
        self.plan: wire.Plan | None = None
        self.traffic: Traffic | None = None
        self.closed = Event()
        self._planned_or_closed = Event()
        self._channel = channel
        self._environment = environment
        self._sending = Semaphore()
        self._background = Group()
        raise_open_file_limit()
        gevent.spawn(self._listen)

    def wait_for_plan(self) -> Traffic | None:
        """None when the run is over, or never began."""
        self._planned_or_closed.wait()
        return None if self.closed.is_set() else self.traffic

    def send(self, message: wire.Message) -> None:
        with self._sending, suppress(OSError):
            self._channel.sendall(wire.encode(message))

    def _listen(self) -> None:
        inbox = wire.load_inbox()
        try:
            with suppress(ConnectionError):
                while data := self._channel.recv(65536):
                    for message in inbox.feed(data):
                        self._obey(message)
        finally:
            if self.traffic:
                self.traffic.set_pace(wire.Pace(number=0, users=0, abandon_in_flight=True))
            self._background.kill()
            self._channel.close()
            self.closed.set()
            self._planned_or_closed.set()

    def _obey(self, message: wire.ToLoad) -> None:
        if isinstance(message, wire.Notice):
            logger.log(logging.ERROR if message.is_error else logging.INFO, "%s", message.text)
        elif isinstance(message, wire.Plan):
            load_plugins(message.plugins)
            self.plan, self.traffic = message, Traffic(message, self._environment)
            self._background.spawn(self.traffic.lag.run)
            self._background.spawn(self.traffic.gate.run_arrivals)
            self._background.spawn(self._report, self.traffic)
            self._planned_or_closed.set()
        elif self.traffic and isinstance(message, wire.Order):
            self.send(wire.OrderDone(message.number, self.traffic.strike_all(message)))
        elif self.traffic and isinstance(message, wire.Pace):
            self.traffic.set_pace(message)

    def _report(self, traffic: Traffic) -> None:
        while True:
            self.send(traffic.take_batch())
            trim(self._environment.stats)
            gevent.sleep(BATCH_INTERVAL)
