"""The conductor's end of the socket to the load."""

import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import anyio

from chaos import clock, wire
from chaos.checks.settler import Settler
from chaos.checks.symptoms import tells_of_dead_engine
from chaos.events import TesterError
from chaos.faults.orders import LoadOrders
from chaos.watch.pulse import Pulse
from chaos.watch.recorder import Recorder

TALLY_INTERVAL = 2.0
_TICK, _SHORTEST_PAUSE = 0.25, 1.0
# Lets the estimate of the load's clock follow a drift, in seconds a batch.
_DRIFT = 1e-4
_MOST_ASKED = 10


class LoadLink:
    def __init__(self, channel: socket.socket, recorder: Recorder, pulse: Pulse) -> None:
        self.settler = Settler(recorder.history)
        self.pace = wire.Pace(number=0, users=0)
        self.orders = LoadOrders(self.send)
        # Faults whose button was pressed in the web UI.
        self.asked_faults: deque[str] = deque(maxlen=_MOST_ASKED)
        # Requests in flight that wait for the server.
        self.waiting = 0
        self.has_reported = False
        self.is_closed = False
        self.load_seconds: Callable[[], float] = lambda: 0.0
        self._channel = channel
        self._recorder = recorder
        self._pulse = pulse
        self._obeyed = 0
        self._offset = float("inf")
        self._outbox = b""
        self._crashes = 0
        channel.setblocking(False)

    @property
    def is_current(self) -> bool:
        """The load has reported since it learned the latest pace, or has not begun."""
        return self._obeyed == self.pace.number or not self.has_reported

    @property
    def is_drained(self) -> bool:
        return self.is_closed or (self.is_current and not self._pulse.in_flight)

    @property
    def is_answered(self) -> bool:
        """Drained, but for requests that we ourselves are slow with."""
        return self.is_closed or (self.is_current and not self.waiting)

    def send(self, message: wire.ToLoad) -> None:
        self._outbox += wire.encode(message)
        self._flush()

    def set_pace(self, users: int | None, rate: float | None = None, abandon: bool = False) -> None:
        if abandon or (users, rate) != (self.pace.users, self.pace.rate):
            self.pace = wire.Pace(self.pace.number + 1, users, rate, abandon)
            self.send(self.pace)

    async def listen(self, on_stop_asked: Callable[[], None]) -> None:
        """Returns when the load has closed the socket."""
        inbox = wire.conductor_inbox()
        while True:
            with anyio.move_on_after(0.05 if self._outbox else None):
                await anyio.wait_readable(self._channel)
            self._flush()
            try:
                data = self._channel.recv(1 << 20)
            except BlockingIOError:
                continue
            except ConnectionError:
                data = b""
            if not data:
                self.is_closed = True
                return
            for message in inbox.feed(data):
                if isinstance(message, wire.Batch):
                    self._take(message)
                elif isinstance(message, wire.OrderDone):
                    self.orders.note_done(message)
                elif isinstance(message, wire.FireAsked):
                    self.asked_faults.append(message.fault)
                elif isinstance(message, wire.StopAsked):
                    on_stop_asked()
                elif isinstance(message, wire.Crashed) and self._crashes < 3:
                    self._crashes += 1
                    self._recorder.record(TesterError(clock.now(), "load", message.error))

    async def keep_tallying(self) -> None:
        tallied_at = ticked_at = clock.now()
        while True:
            await anyio.sleep(_TICK)
            before, ticked_at = ticked_at, clock.now()
            if ticked_at - before > _SHORTEST_PAUSE:
                self.settler.note_pause(before, ticked_at)
                # The news that piled up meanwhile comes first.
                tallied_at = ticked_at
            elif ticked_at - tallied_at >= TALLY_INTERVAL:
                tallied_at = ticked_at
                self.tally()

    def tally(self, final: bool = False) -> None:
        tally = self.settler.settle(clock.now(), self._pulse.alive_at, final)
        tally.load_seconds = round(self.load_seconds(), 3)
        self._pulse.in_doubt = self.settler.holds_any
        if self.has_reported:
            self._recorder.record(tally)

    def _take(self, batch: wire.Batch) -> None:
        # The batch that travelled fastest gives the best estimate of the load's clock.
        self._offset = min(self._offset + _DRIFT, clock.now() - batch.sent_at)
        for attempt in batch.attempts:
            attempt.started += self._offset
            attempt.last_progress += self._offset
            attempt.ended += self._offset
            if attempt.error and tells_of_dead_engine(attempt.error):
                self._recorder.sign(
                    "errors", f"A request got: {attempt.error.message}", attempt.ended
                )
        if batch.last_progress:
            batch.last_progress += self._offset
            self._pulse.token_at = max(self._pulse.token_at, batch.last_progress)
        self.settler.take(batch)
        self._pulse.in_flight, self._pulse.in_doubt = batch.in_flight, self.settler.holds_any
        self.waiting = batch.in_flight - batch.slowed
        self._obeyed, self.has_reported = batch.pace_number, True

    def _flush(self) -> None:
        with suppress(OSError):
            self._outbox = self._outbox[self._channel.send(self._outbox) :]
