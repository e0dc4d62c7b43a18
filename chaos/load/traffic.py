"""Runs sessions for Locust's users and collects what they observe."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import count
from random import Random
from typing import Any

import gevent
from gevent.pool import Group
from locust.env import Environment

from chaos.core.recorded_request import RecordedRequest
from chaos.load import socket_faults
from chaos.load.connection import Connection, Route
from chaos.load.exchange import Deadlines, Exchange
from chaos.load.flight_recorder import FlightRecorder
from chaos.load.lag import LagMeter
from chaos.load.limiter import Limiter
from chaos.load.observation import observe
from chaos.load.polling import poll
from chaos.load.response import Response
from chaos.load.table import show_in_table
from chaos.load.time_slices import TimeSlices
from chaos.protocol import Answer, Api, api_at
from chaos.protocol.request import with_query
from chaos.state.symptoms import symptoms_of, tells_of_pause, worst_of
from chaos.util.histogram import Histogram
from chaos.wire import LOCUSTFILE, Attempt, Batch, Order, Pace, Plan
from chaos.workloads import Request, Workload
from chaos.workloads.answer_flaws import AnswerMarker
from chaos.workloads.base import Place
from chaos.workloads.mix import Mix

# Keeps users from spinning on a server that fails or refuses at once.
_PAUSE_AFTER_FAILURE = 0.2
# A pause can last for minutes, and quick retries would outnumber the requests that test something.
_WAIT_FOR_RESUME = 2.0
# A reply that shows no tokens on the way may take one more stall timeout for this many.
_TOKENS_PER_STALL_TIMEOUT = 60
_ID_HEADER = "X-Request-Id"


class Abandon(BaseException):
    """Thrown into a user to make it leave its request."""


class Traffic:
    """One process's share of the load on one server."""

    def __init__(
        self,
        plan: Plan,
        environment: Environment,
        worker: int,
        lag: LagMeter,
        indexes: Iterator[int],
    ) -> None:
        """A session follows from the seed, `worker` and the next of `indexes`."""
        self.limiter = Limiter(f"{plan.seed}/{worker}/{plan.replica}")
        self.lag = lag
        self.flight_recorder = FlightRecorder()
        self.keeps_replies = False
        self._plan = plan
        self._environment = environment
        self._worker = worker
        self._route = Route(plan.endpoint)
        self._mix = Mix(plan.workloads, plan.profile, plan.seed)
        self._session_indexes = indexes
        # Each with the greenlet of its user.
        self._in_flight: dict[Exchange, Any] = {}
        self._dropped_at_rest: set[Exchange] = set()
        self._open: Counter[str] = Counter()
        self._attempts: list[Attempt] = []
        self._first_token, self._inter_token = Histogram(), Histogram()
        self._last_progress = 0.0
        self._marker = AnswerMarker()
        self._starts_and_ends, self._checks = TimeSlices(), TimeSlices()

    def new_connection(self) -> Connection:
        return Connection(self._route, self._plan.timeouts.connect)

    def workload_named(self, name: str) -> Workload:
        """One that only sends, if this run lacks it."""
        unknown = Workload(self._plan.profile, {})
        unknown.name = name
        return next((one for one in self._mix.workloads if one.name == name), unknown)

    def set_headers(self, headers: Mapping[str, str]) -> None:
        self._route.add_headers(headers)

    def set_pace(self, pace: Pace) -> None:
        if pace.users != 0:
            self._mix.set_place(Place(self._plan.seed, pace.rank, pace.workers, pace.fatal_edges))
        self.limiter.set_pace(pace)
        if pace.abandon_in_flight:
            self._abandon_all("")
        for exchange in self._dropped_at_rest if pace.users == 0 else ():
            gevent.get_hub().loop.run_callback(self._abandon, exchange, "load-at-rest")

    def apply_to_all(self, order: Order) -> int:
        """How many requests it struck."""
        names = order.names
        struck = self._in_flight if names is None else self.flight_recorder.open_by_name(names)
        for exchange in struck:
            if order.act == "stop-reading":
                exchange.stop_reading(order.seconds)
            else:
                gevent.get_hub().loop.run_callback(self._abandon, exchange, order.fault)
        return len(struck)

    def _abandon_all(self, reason: str) -> None:
        for exchange in self._in_flight:
            gevent.get_hub().loop.run_callback(self._abandon, exchange, reason)

    def _abandon(self, exchange: Exchange, reason: str) -> None:
        # Checked at the last moment, or the exception could land outside the request.
        if exchange in self._in_flight:
            exchange.detail = reason
            self._in_flight[exchange].throw(Abandon)

    def run_session(self, connection: Connection) -> None:
        index = next(self._session_indexes)
        workload, session = self._mix.session(self._worker, index)
        answer: Answer | None = None
        for turn in count():
            try:
                request = session.send(answer)
            except StopIteration:
                return
            self._starts_and_ends.wait()
            if self.limiter.is_shut:
                if request.edge:
                    workload.put_back(request)
                return
            if request.edge and workload.is_set_aside(request.edge):
                answer = None
                continue
            plan = self._plan
            name = f"{plan.seed}-{self._worker}-{index}-{turn}"
            body = request.body
            if request.method == "POST":
                body = {"model": plan.profile.model, **plan.extra_body, **body}
            socket_fault = None
            if faults := [request.drop] if request.drop else plan.socket_faults:
                budget = api_at(request.path, request.method).budget(body)
                socket_fault = socket_faults.choose(faults, body, budget, Random(name))
            with self._copies(workload, request, body) if request.copies else nullcontext():
                answer = self.send(connection, workload, request, name, body, socket_fault)

    @contextmanager
    def _copies(self, workload: Workload, request: Request, body: dict[str, Any]) -> Iterator[None]:
        copies = Group()
        try:
            for _ in range(request.copies):
                copies.spawn(self._send_copy, workload, request, body)
            yield
            copies.join(raise_error=True)
        finally:
            copies.kill()

    def _send_copy(self, workload: Workload, request: Request, body: dict[str, Any]) -> None:
        """As a session of its own, so that a replay sends it at the same moment too."""
        name = f"{self._plan.seed}-{self._worker}-{next(self._session_indexes)}-0"
        with suppress(Abandon), closing(self.new_connection()) as connection:
            self.send(connection, workload, request, name, body, None)

    def note_own_failure(self, name: str, seconds: float, error: str) -> None:
        """Of a request that the locustfile sent. None is judged while the load is held."""
        now = time.monotonic()
        if not self.limiter.is_shut:
            times = now - seconds, now - seconds, now
            self._attempts.append(Attempt(name, LOCUSTFILE, "other", *times, "failed", error))

    def check_open_streams(self) -> None:
        """Looking at a stream's progress has its backlog checked."""
        for exchange in list(self._in_flight):
            self._checks.wait()
            if (progress := exchange.last_progress) > exchange.started:
                self._last_progress = max(self._last_progress, progress)

    def take_batch(self) -> Batch:
        batch = Batch(
            sent_at=time.monotonic(),
            attempts=self._attempts,
            in_flight=len(self._in_flight),
            slowed=sum(exchange.was_slowed for exchange in self._in_flight),
            undelivered=self.limiter.take_undelivered(),
            last_progress=self._last_progress,
            open=dict(+self._open),
            replica=self._plan.replica,
            pace_number=self.limiter.pace.number,
            first_token=self._first_token,
            inter_token=self._inter_token,
        )
        self._attempts, self._first_token, self._inter_token = [], Histogram(), Histogram()
        return batch

    def send(
        self,
        connection: Connection,
        workload: Workload,
        request: Request,
        name: str,
        body: dict[str, Any],
        socket_fault: socket_faults.ArmedSocketFault | None,
    ) -> Answer | None:
        """`body` is the request's, with the fields that all share."""
        # The standard encoder, because it alone passes lone surrogates, NaN and 2**70 as they are.
        text = json.dumps(body)
        encoded, headers = text.encode(), _with_id(request.headers, body)
        api, is_get = api_at(request.path, request.method), request.method == "GET"
        target = with_query(request.path, body) if is_get else request.path
        head = self._route.head(target, len(encoded), headers, request.method)

        def new_response() -> Response:
            return Response(api.reader(body, self._plan.profile.traits), self.keeps_replies)

        deadlines = self._deadlines(api, body)
        exchange = Exchange(connection, new_response(), deadlines, self.lag, socket_fault)
        recorded = RecordedRequest(name, workload.name, request.path, text, exchange.started)
        recorded.headers, recorded.request_id = dict(request.headers), headers.get(_ID_HEADER, "")
        recorded.invites_refusal, recorded.is_invalid = request.invites_refusal, request.is_invalid
        recorded.edge, recorded.has_unknown_reply = request.edge, request.has_unknown_reply
        recorded.method, recorded.previous_id = request.method, request.previous_id
        self.flight_recorder.begin(exchange, recorded)
        self._in_flight[exchange] = gevent.getcurrent()
        self._open[workload.name] += 1
        if request.is_dropped_at_rest:
            self._dropped_at_rest.add(exchange)
        crashes: list[Exception] = []
        try:
            if is_get:
                poll(exchange, head, new_response)
            else:
                exchange.run(head, encoded)
            if exchange.end == "complete":
                self._starts_and_ends.wait()
        finally:
            del self._in_flight[exchange]
            self._dropped_at_rest.discard(exchange)
            self._open[workload.name] -= 1
            attempt, answer = observe(
                exchange, workload, request, body, encoded, name, crashes.append
            )
            attempt.blind_for = max(self.lag.blocks_since(attempt.started), default=0.0)
            is_whole = attempt.end == "complete" and attempt.status == 200 and not attempt.error
            # An edge may have any effect on the words.
            if is_whole and not request.edge:
                said, word = answer or exchange.response.reader.answer(), request.word_to_repeat
                attempt.answer = self._marker.mark(workload, attempt, body, said, word)
            self._record(attempt, exchange, streamed=bool(body.get("stream")))
            if request.edge and not attempt.has_verdict:
                workload.put_back(request, may_be_down=attempt.end != "dropped")
        if crashes:
            raise crashes[0]
        is_refusal = attempt.invites_refusal and attempt.has_verdict
        if answer is None and attempt.end != "dropped" and not is_refusal:
            is_paused = attempt.error and tells_of_pause(attempt.error)
            gevent.sleep(_WAIT_FOR_RESUME if is_paused else _PAUSE_AFTER_FAILURE)
        return answer

    def _deadlines(self, api: Api, body: dict[str, Any]) -> Deadlines:
        timeouts = self._plan.timeouts
        silence = 0.0
        if api.may_be_silent(body):
            context = self._plan.profile.context_length
            tokens = min(api.budget(body) or context, context)
            silence = timeouts.stall * tokens / _TOKENS_PER_STALL_TIMEOUT
        return Deadlines(timeouts.first_token_limit + silence, timeouts.stall + silence)

    def _record(self, attempt: Attempt, exchange: Exchange, streamed: bool) -> None:
        self._attempts.append(attempt)
        times = exchange.response.reader.token_times
        if times:
            self._last_progress = max(self._last_progress, times[-1])
        first_token = None
        # A fault that slows the socket would put our own delay into the server's latencies.
        if times and streamed and not exchange.was_slowed:
            first_token, gaps = self.lag.latencies(exchange.asked_at, exchange.submitted, times)
            if first_token is not None:
                self._first_token.add(first_token)
            self._inter_token.add_all(gaps)
        symptoms = symptoms_of(attempt)
        symptom = worst_of(symptoms)
        self.flight_recorder.end(exchange, attempt, symptoms)
        show_in_table(self._environment, attempt, symptom, exchange.response.received, first_token)


def _with_id(headers: Mapping[str, str], body: dict[str, Any]) -> Mapping[str, str]:
    """vLLM's crash dump names requests by it, even one that never got a byte of its answer."""
    if "request_id" in body:
        return headers
    return {_ID_HEADER: f"chaos-{os.urandom(8).hex()}", **headers}
