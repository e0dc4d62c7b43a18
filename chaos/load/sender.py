"""One process's part in one run: it obeys the controller, sends the load and reports."""

import time
from collections.abc import Callable
from itertools import count
from math import inf

import gevent
from gevent.pool import Group
from locust.env import Environment
from msgspec.structs import replace

from chaos import wire
from chaos.load.connection import Connection
from chaos.load.lag import LagMeter
from chaos.load.limiter import UserQueue
from chaos.load.resend import resend
from chaos.load.table import trim
from chaos.load.traffic import Traffic
from chaos.util import clock
from chaos.util.limits import raise_open_file_limit
from chaos.util.plugins import describe, load_plugins
from chaos.util.text import printable, shorten

BATCH_INTERVAL = clock.TICK
_CRASH_INTERVAL = 1.0
Send = Callable[[wire.Message], None]


class Sender:
    def __init__(self, environment: Environment, send: Send, worker: int = 0) -> None:
        self.send = send
        self._environment = environment
        self._worker = worker
        self._user_queue = UserQueue()
        self._lag = LagMeter()
        self._session_indexes = count()
        # By replica.
        self._traffic: dict[int, Traffic] = {}
        self._paces: dict[int, wire.Pace] = {}
        self._is_held = False
        self._crashed_at: dict[str, float] = {}
        self._background = Group()
        self._background.spawn(self._lag.run)
        self._background.spawn(self._keep_reporting)
        raise_open_file_limit()

    def obey(self, message: wire.ToLoad) -> None:
        traffic = self._traffic.get(message.replica)
        if traffic is None:
            if isinstance(message, wire.Plan):
                self._begin(message)
        elif isinstance(message, wire.Pace):
            self._paces[message.replica] = message
            if not self._is_held:
                traffic.set_pace(message)
        elif isinstance(message, wire.NewHeaders):
            traffic.set_headers(message.headers)
        elif isinstance(message, wire.Order):
            struck = traffic.apply_to_all(message)
            self.send(wire.OrderDone(message.number, struck, replica=message.replica))
        elif isinstance(message, wire.Recall):
            requests = traffic.flight_recorder.recall(message, time.monotonic())
            self.send(wire.Recalled(message.number, requests, replica=message.replica))
        elif isinstance(message, wire.Resend):
            self._background.spawn(self._resend, traffic, message)

    def run_session(self, connections: dict[Traffic, Connection]) -> None:
        """For a user, who keeps a connection to each server."""
        limiter = self._user_queue.enter()
        try:
            traffic = next(one for one in self._traffic.values() if one.limiter is limiter)
            if traffic not in connections:
                connections[traffic] = traffic.new_connection()
            traffic.run_session(connections[traffic])
        finally:
            limiter.leave()

    def hold(self, is_held: bool) -> None:
        """While held, it sends nothing to the servers or the controller."""
        if is_held != self._is_held:
            self._is_held = is_held
            for replica, pace in self._paces.items():
                halt = replace(pace, users=0, abandon_in_flight=True)
                self._traffic[replica].set_pace(halt if is_held else pace)

    def close(self) -> None:
        self.hold(True)
        self._background.kill()

    def report(self) -> None:
        lag, cpu_seconds = self._lag.take_worst(), self._lag.take_cpu_seconds()
        runner = self._environment.runner
        for traffic in list(self._traffic.values()):
            batch = traffic.take_batch()
            batch.lag, batch.cpu_seconds = lag, cpu_seconds
            batch.users = runner.user_count if runner else 0
            self.send(batch)

    def _begin(self, plan: wire.Plan) -> None:
        load_plugins(plan.plugins)
        worker = plan.first_worker + self._worker
        traffic = Traffic(plan, self._environment, worker, self._lag, self._session_indexes)
        self._traffic[plan.replica] = traffic
        if not plan.is_replay:
            self._user_queue.add(traffic.limiter)
        self._background.spawn(traffic.limiter.run_arrivals)

    def report_crash(self, error: Exception, part: str = "load") -> None:
        # A task that always raises does so thousands of times a second.
        if time.monotonic() - self._crashed_at.get(part, -inf) >= _CRASH_INTERVAL:
            self._crashed_at[part] = time.monotonic()
            self.send(wire.Crashed(printable(describe(error)), part))

    def note_own_failure(self, name: str, seconds: float, error: object) -> None:
        """Of a request that the locustfile sent by itself."""
        if traffic := self._traffic.get(0):
            name, said = printable(shorten(name, 100)), printable(shorten(str(error), 200))
            traffic.note_own_failure(name, seconds, said)

    def _resend(self, traffic: Traffic, asked: wire.Resend) -> None:
        traffic.keeps_replies = asked.keeps_replies
        resend(traffic, asked, self.report_crash)
        self.report()
        self.send(wire.Resent(asked.number, replica=asked.replica))

    def _keep_reporting(self) -> None:
        while True:
            for traffic in list(self._traffic.values()):
                traffic.check_open_streams()
            if not self._is_held:
                self.report()
            trim(self._environment.stats)
            gevent.sleep(clock.until_tick(BATCH_INTERVAL))
