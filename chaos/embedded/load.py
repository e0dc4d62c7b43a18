"""Takes Locust's place: obeys the controller's pace, and reports in the same batches."""

import socket
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from random import Random
from typing import Any

import anyio

from chaos import wire
from chaos.embedded.reports import Ready, report_inbox
from chaos.embedded.thread_pool import ThreadPool
from chaos.monitors.recorder import Recorder
from chaos.run.polled_socket import PolledSocket
from chaos.workloads.threads import Threads

_TICK, _LONGEST_TICK = 0.05, 0.25
_TICKS_A_BATCH = 4
_SOLO_ROUNDS = 2


class EmbeddedLoad:
    def __init__(
        self,
        listener: socket.socket,
        controller: socket.socket,
        options: Mapping[str, Any],
        recorder: Recorder,
    ) -> None:
        """Each new host process connects to `listener`."""
        self._listener = listener
        self._controller = PolledSocket(controller, wire.load_inbox())
        self._options = options
        self._recorder = recorder
        self._pool: ThreadPool | None = None
        self._pace = wire.Pace(number=0, users=0)
        self._batch = wire.Batch(sent_at=0)
        self._rounds: Counter[int] = Counter()
        self._lifetimes = 0
        listener.setblocking(False)

    @property
    def engine(self) -> Ready | None:
        """The engine that can take calls, if there is one."""
        return self._pool.ready if self._pool and self._pool.can_work else None

    async def run(self) -> None:
        try:
            while True:
                for _ in range(_TICKS_A_BATCH):
                    before = time.monotonic()
                    await anyio.sleep(_TICK)
                    self._tick(min(time.monotonic() - before, _LONGEST_TICK))
                self._report()
        finally:
            if self._pool:
                self._pool.line.close()

    def _tick(self, seconds: float) -> None:
        if self._pool:
            self._pool.tick(seconds, self._batch)
        if self._pool is None or self._pool.line.is_closed:
            with suppress(BlockingIOError):
                line = PolledSocket(self._listener.accept()[0], report_inbox())
                timeouts = self._recorder.history.scenario.timeouts
                self._pool = ThreadPool(line, timeouts, self._recorder.sign)
                self._lifetimes += 1
        for message in self._controller.receive():
            if isinstance(message, wire.Recall):
                self._controller.send(wire.encode(wire.Recalled(message.number)))
            elif isinstance(message, wire.Pace):
                self._pace = message
                if message.abandon_in_flight and self._pool:
                    self._pool.give_up(self._batch, "interrupted")
        if self._pool and self.engine and self._pace.users:
            self._assign(self._pool, self.engine, self._pace.users)

    def _assign(self, pool: ThreadPool, engine: Ready, users: int) -> None:
        workload = Threads(wire.Profile(engine.model, engine.context_length), self._options)
        threads = min(users, workload.options.threads)
        # Every other engine meets one thread alone at first, or a race between threads would
        # always hide what successive event loops do to it.
        is_solo = self._lifetimes % 2 and pool.rounds_done < _SOLO_ROUNDS
        # Only later calls can tell one forgotten call from a hang.
        for thread in range(1 if is_solo and not pool.is_silent else threads):
            if thread not in pool.busy:
                seed = self._recorder.history.scenario.seed
                rng = Random(f"{seed}/{thread}/{self._rounds[thread]}")
                self._rounds[thread] += 1
                share = len(range(thread, users, threads))
                pool.assign(thread, workload.round(rng, share))

    def _report(self) -> None:
        batch, self._batch = self._batch, wire.Batch(sent_at=0)
        batch.sent_at, batch.pace_number = time.monotonic(), self._pace.number
        batch.in_flight = len(self._pool.open_calls) if self._pool else 0
        self._controller.send(wire.encode(batch))
