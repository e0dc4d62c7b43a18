"""Fills the KV cache with long sequences until the server preempts, and then lets them go."""

import json
from collections import deque
from math import inf
from random import Random

import anyio
from anyio.abc import TaskGroup

from chaos import wire
from chaos.core.recorded_request import RecordedRequest
from chaos.events import CacheFillEnded, CacheFillStarted, FillEnding, ServerSample
from chaos.monitors.recorder import next_tick, until
from chaos.run.target_run import TargetRun
from chaos.state.cache_pressure import CACHE_FILL, FULL
from chaos.util import clock
from chaos.workloads.cache_fill import STEADY_SAMPLES, CacheFill

# On the run's clock.
_FIRST_AFTER, _RETRY_AFTER, _INTERVAL = 20.0, 10.0, 1800.0
_TIME_LIMIT = 600.0
_MAX_OPEN, _MAX_SENT = 32, 200
# Samples, a second apart, in which a server that has preempted must go on working.
_HOLD_SAMPLES = 5
_ARRIVAL_WAIT = _RESUME_WAIT = 3.0
_TICK = 0.25
# As the number of a worker in its requests' names. No worker has it.
_SENDER = 99_998


class CacheFiller:
    def __init__(self, run: TargetRun, fill: CacheFill | None) -> None:
        self._run, self._history, self._fill = run, run.history, fill
        duration = run.settings.scenario.duration or inf
        self._due_at = min(_FIRST_AFTER, duration / 4) if fill else inf
        self._preemptions = 0
        self.is_active = self._must_stop = False
        self._users = 0
        # The lengths of the prompts of each open request, the oldest first.
        self._open: dict[str, list[int]] = {}

    def step(self, group: TaskGroup, users: int) -> int:
        """Starts a fill if one is due. Returns the users that it leaves to the workloads."""
        self._users, elapsed = users or self._users, self._run.clock.elapsed
        is_dying = any(fault.lethal for fault in self._history.faults.open)
        may_start = (
            users and self._sample and not (self.is_active or is_dying or self._must_give_way)
        )
        if self._fill and may_start and elapsed >= self._due_at:
            self._due_at = elapsed + _INTERVAL
            # A load that preempts by itself needs no help.
            if self._history.cache.preemptions == self._preemptions:
                self.is_active, self._must_stop = True, False
                group.start_soon(self._fill_once, self._fill)
            self._preemptions = self._history.cache.preemptions
        return min(users, max(1, users - len(self._open)))

    async def finish(self, at_once: bool = False) -> None:
        self._must_stop = at_once
        await until(lambda: not self.is_active)

    @property
    def _must_give_way(self) -> bool:
        """A pause may wait for every request to finish, and ours would take minutes."""
        return any("paused" in one.excuses for one in self._history.faults.open)

    @property
    def _sample(self) -> ServerSample | None:
        sample = self._run.recorder.state.sample
        is_current = sample and sample.at >= (self._history.up_since or inf)
        return sample if is_current and self._history.is_serving else None

    async def _fill_once(self, fill: CacheFill) -> None:
        record = self._run.recorder.record
        record(CacheFillStarted(clock.now(), fill.cache_tokens))
        end = CacheFillEnded(0, "interrupted")
        try:
            async with anyio.create_task_group() as requests:
                async with anyio.create_task_group() as sending:
                    sending.start_soon(self._keep_sending, fill, requests)
                    end.ending = await self._watch(fill, end)
                    sending.cancel_scope.cancel()
                await self._let_go(end)
                requests.cancel_scope.cancel()
        finally:
            end.at, self.is_active = clock.now(), False
            record(end)
        self._preemptions = self._history.cache.preemptions
        is_limited = end.ending == "sequence-limit"
        if end.ending == "interrupted" or (is_limited and fill.fit_to(end.sequences)):
            self._due_at = self._run.clock.elapsed + _RETRY_AFTER

    async def _keep_sending(self, fill: CacheFill, requests: TaskGroup) -> None:
        """One request at a time, so that no other user waits behind more than that."""
        run, sent = self._run, 0
        while sent < _MAX_SENT:
            left = min(_MAX_OPEN, max(1, self._users // 2)) - len(self._open)
            used = self._sample.fullest_kv or 0.0 if self._sample else 1.0
            if lengths := fill.next_lengths(used, sum(map(sum, self._open.values())), left):
                number = self._history.cache.fills * _MAX_SENT + sent
                name, sent = f"{self._history.scenario.seed}-{_SENDER}-{number}-0", sent + 1
                request = fill.request(Random(name), lengths)
                body = json.dumps(run.target.api.whole_body(request.body))
                recorded = RecordedRequest(name, fill.workload, request.path, body, 0.0)
                recorded.invites_refusal = request.invites_refusal
                self._open[name] = lengths
                requests.start_soon(self._send, recorded)
                await self._await_admission()
            await next_tick(_TICK)

    async def _await_admission(self) -> None:
        async def unless_queue_is_empty(scope: anyio.CancelScope) -> None:
            """Then the wait is for a busy API server, and the engine could take more."""
            await anyio.sleep(_ARRIVAL_WAIT)
            await until(lambda: self._sample and not self._sample.waiting, poll=_TICK)
            scope.cancel()

        await anyio.sleep(2 * _TICK)
        async with anyio.create_task_group() as group:
            group.start_soon(unless_queue_is_empty, group.cancel_scope)
            # The queue is served in order, so this is answered once the prompts before it have run.
            await self._run.target.api.one_token(timeout=None)
            group.cancel_scope.cancel()

    async def _send(self, request: RecordedRequest) -> None:
        """Through the load, which checks, counts and records it like any other."""
        link = self._run.link
        try:
            await link.ask(
                wire.Resend(0, [request], worker=next(iter(link.pool.present), None)), inf
            )
        finally:
            del self._open[request.name]

    async def _watch(self, fill: CacheFill, end: CacheFillEnded) -> FillEnding:
        history, preemptions = self._history, self._history.cache.preemptions
        lifetime, limit = history.lifetime, clock.now() + _TIME_LIMIT
        recent: deque[ServerSample] = deque(maxlen=STEADY_SAMPLES)
        last, held = self._sample, 0
        while clock.now() < limit:
            await next_tick(_TICK)
            sample = self._sample
            must_end = self._must_stop or history.lifetime != lifetime
            if must_end or not (last and sample) or self._must_give_way:
                return "preempted" if held else "interrupted"
            if sample is last:
                continue
            end.peak = max(end.peak, sample.fullest_kv or 0.0)
            end.sequences = max(end.sequences, round(sample.running or 0))
            if history.cache.preemptions > preemptions:
                # Letting go of a server that is stuck might cure it before that is judged.
                held += sample.generated_tokens != last.generated_tokens
                if held >= _HOLD_SAMPLES:
                    return "preempted"
            elif end.peak >= FULL and sample.waiting and not history.faults.open:
                # Those in the queue must still meet their deadline.
                limit = min(limit, clock.now() + history.scenario.timeouts.first_token_limit / 2)
            last = sample
            recent.append(sample)
            if history.faults.open:
                recent.clear()
            ours = sum(map(len, self._open.values()))
            if not held and (sequences := fill.sequence_limit(recent, ours)):
                end.sequences = sequences
                return "sequence-limit"
        return "preempted" if held else "timed-out"

    async def _let_go(self, end: CacheFillEnded) -> None:
        """The oldest go first, so that the preempted sequences are run again."""
        link, names = self._run.link, list(self._open)
        if end.ending == "preempted" and len(names) > 1:
            await link.ask(wire.Order(0, CACHE_FILL, "rst", 0, names[: len(names) // 4 + 1]))
            await anyio.sleep(_RESUME_WAIT)
        if names:
            await link.ask(wire.Order(0, CACHE_FILL, "rst", 0, names))

        def is_relieved() -> bool:
            sample = self._sample
            return not sample or not sample.waiting or (sample.fullest_kv or 0) < end.peak / 2

        await until(lambda: self._must_stop or is_relieved(), self._history.scenario.timeouts.stall)
