"""The load on one server, as the controller steers it and hears of it."""

from collections.abc import Callable, Set
from itertools import count
from math import inf

from msgspec.structs import replace

from chaos import wire
from chaos.events import Event, ServerSample
from chaos.faults.orders import LoadOrders
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.recorder import Recorder, next_tick, until
from chaos.run.load_channel import LoadChannel
from chaos.run.run_clock import RunClock
from chaos.run.worker_pool import WorkerPool
from chaos.state.outcome_classifier import OutcomeClassifier
from chaos.state.symptoms import tells_of_dead_engine
from chaos.target.api import ServerApi
from chaos.util import clock
from chaos.util.durations import format_duration
from chaos.util.errors import UsageError

TALLY_INTERVAL = 2.0
_TICK, _SHORTEST_PAUSE = clock.TICK, 1.0
_START_LIMIT, _REPLY_LIMIT = 120.0, 10.0


class LoadLink:
    def __init__(
        self,
        channel: LoadChannel,
        recorder: Recorder,
        liveness: LivenessState,
        run_clock: RunClock,
        api: ServerApi,
    ) -> None:
        self.classifier = OutcomeClassifier(recorder.history)
        self.pace = wire.Pace(number=0, users=0)
        self.orders = LoadOrders(self.ask)
        self.channel = channel
        self.pool = WorkerPool()
        self.has_reported = False
        self.plan: wire.Plan | None = None
        # When every other server that may have had a request was last seen alive.
        self.others_alive_at: Callable[[], float] = lambda: inf
        self._run_clock = run_clock
        self._api = api
        self._recorder = recorder
        self._liveness = liveness
        self._question_numbers = count(1)
        self._replies: dict[int, dict[int | None, wire.WorkerReply]] = {}
        channel.takers[recorder.replica] = self._take
        channel.starting.add(recorder.replica)
        recorder.listeners.append(self._pass_on_sample)

    @property
    def waiting(self) -> int:
        """Requests in flight that wait for the server."""
        return sum(batch.in_flight - batch.slowed for batch in self.pool.present.values())

    @property
    def is_current(self) -> bool:
        """Every worker has reported since it learned the latest pace."""
        return all(b.pace_number == self.pace.number for b in self.pool.present.values())

    @property
    def is_drained(self) -> bool:
        return self.channel.is_closed or (self.is_current and not self._liveness.in_flight)

    @property
    def is_answered(self) -> bool:
        """Drained, but for requests that we ourselves are slow with."""
        return self.channel.is_closed or (self.is_current and not self.waiting)

    def send(self, message: wire.ToLoad) -> None:
        message.replica = self._recorder.replica
        if isinstance(message, wire.NewHeaders):
            self.classifier.note_key_change(clock.now())
        self.channel.send(message)

    def set_pace(self, users: int | None, rate: float | None = None, abandon: bool = False) -> None:
        if abandon or (users, rate) != (self.pace.users, self.pace.rate):
            self.pace = wire.Pace(self.pace.number + 1, users, rate, abandon)
            self._share_pace()

    async def start(self, plan: wire.Plan) -> None:
        """Returns once the load has taken the plan. It sends nothing until it gets a pace."""
        channel, patience = self.channel, plan.timeouts.startup_limit
        # No server gets load before each has started, so a wrong URL is still only an error.
        channel.starting.discard(self._recorder.replica)
        await until(lambda: not channel.starting)
        self.plan = plan
        self.send(plan)
        await until(lambda: self.has_reported or channel.awaited, _START_LIMIT)
        if channel.awaited and not await until(lambda: self.has_reported, patience):
            raise UsageError(
                f"Fewer than {channel.awaited.workers} workers came to {channel.awaited.address} "
                f"in {format_duration(patience)}. Raise --startup-timeout if need be."
            )
        if not self.has_reported:
            raise UsageError("Locust did not start. See locust.log in the run folder.")

    async def ask(
        self, question: wire.AnyQuestion, limit: float = _REPLY_LIMIT
    ) -> list[wire.WorkerReply]:
        """The reply of every worker that gives one in time. The question gets its number here."""
        number = question.number = next(self._question_numbers)
        replies = self._replies[number] = {}
        asked = {one for one in self.pool.present if question.worker in (None, one)}
        try:
            self.send(question)
            await until(lambda: self._has_heard_all(asked, replies.keys()), limit)
            return list(replies.values())
        finally:
            del self._replies[number]

    def _has_heard_all(self, asked: set[int | None], heard: Set[int | None]) -> bool:
        return self.channel.is_closed or asked & self.pool.present.keys() <= heard

    async def keep_tallying(self) -> None:
        tallied_at = ticked_at = clock.now()
        while True:
            await next_tick(_TICK)
            before, ticked_at = ticked_at, clock.now()
            if ticked_at - before > _SHORTEST_PAUSE:
                self.classifier.note_pause(before, ticked_at)
                # The news that piled up meanwhile comes first.
                tallied_at = ticked_at
                continue
            self.pool.tick(ticked_at - before, is_loading=self.pace.users != 0)
            if ticked_at - tallied_at >= TALLY_INTERVAL - _TICK / 2:
                tallied_at = ticked_at
                self.tally()

    def tally(self, final: bool = False) -> None:
        effort = self.pool.take_effort()
        effort.shortages = dict(self._api.shortages)
        self._api.shortages.clear()
        if self._recorder.replica:
            effort.cpu_seconds = 0.0  # The same processes serve every replica.
        if final:
            self.classifier.write_off(self.pool.write_off())
        # A silence is recorded when it ends, and the requests that met it must wait for that.
        alive_at = min(
            self._liveness.silent_since or self._liveness.alive_at, self.others_alive_at()
        )
        tally = self.classifier.settle(clock.now(), alive_at, final)
        tally.load_seconds, tally.effort = round(self._run_clock.elapsed, 3), effort
        tally.in_flight = 0 if final else self._liveness.in_flight
        tally.users = self.pool.users if self.pace.users is None else self.pace.users
        tally.rate = self.pace.rate
        self._liveness.in_doubt = self.classifier.holds_any
        if self.has_reported:
            self._recorder.record(tally)

    def _pass_on_sample(self, event: Event) -> None:
        if isinstance(event, ServerSample):
            self.classifier.stalls.note_sample(event)

    def _take(self, message: wire.ToController) -> None:
        if isinstance(message, wire.Batch):
            self._take_batch(message)
        elif isinstance(message, wire.WorkerList):
            self.classifier.write_off(self.pool.update(message))
        elif isinstance(message, wire.WorkerReply) and message.number in self._replies:
            self._replies[message.number][message.worker] = message
        self._liveness.in_flight = sum(batch.in_flight for batch in self.pool.present.values())
        self._share_pace()

    def _take_batch(self, batch: wire.Batch) -> None:
        self.pool.take(batch, clock.now())
        for attempt in batch.attempts:
            if attempt.status in (401, 403):
                self._api.on_refused_key()
            # Behind a router, it does not say which replica is lost.
            is_news = not (attempt.is_stale or self._recorder.history.replicas)
            if attempt.error and tells_of_dead_engine(attempt.error) and is_news:
                self._recorder.sign(
                    "errors", f"A request got: {attempt.error.message}", attempt.ended
                )
        self._liveness.token_at = max(self._liveness.token_at, batch.last_progress)
        self.classifier.take(batch)
        self._liveness.in_doubt, self.has_reported = self.classifier.holds_any, True

    def _share_pace(self) -> None:
        channel, replica = self.channel, self._recorder.replica
        told, channel.told[replica] = channel.told.get(replica, {}), {}
        shares = self.pool.shares(self.pace, channel.users_before(replica))
        senders = [worker for worker, (users, _) in shares.items() if users != 0]
        fatal_edges = self._recorder.state.fatal_edges
        for worker, (users, rate) in shares.items():
            pace = replace(self.pace, users=users, rate=rate, worker=worker, replica=replica)
            if users != 0:
                pace.rank, pace.workers = senders.index(worker), len(senders)
                pace.fatal_edges = fatal_edges
            channel.told[replica][worker] = pace
            if pace != told.get(worker):
                self.send(pace)
