"""One request and its response on a socket, under deadlines and maybe a socket fault."""

import ssl
import time
from contextlib import suppress
from dataclasses import dataclass

import gevent

from chaos.load.connection import Connection, ShortageError
from chaos.load.lag import LagMeter
from chaos.load.pump import READ_SIZE, pump
from chaos.load.response import MalformedResponseError, Response
from chaos.load.socket_faults import ArmedSocketFault
from chaos.protocol.errors import ERROR_BODY_SECONDS
from chaos.wire import End

_SMALL_BUFFER = 2048
_SLOW_READ_SIZE, _SLOW_READ_PAUSE = 256, 0.05
_TRICKLE_PIECES = 20
# Beyond a round trip, how late a close may come that crossed our request on the way.
_KEEP_ALIVE_RACE = 0.2
# How long we go on reading after our FIN, so that the server sees FIN before any RST.
_FIN_LINGER, _HALF_CLOSE_LINGER = 0.1, 5.0


@dataclass(frozen=True)
class Deadlines:
    first_token: float
    stall: float


class _Over(Exception):  # noqa: N818
    def __init__(self, end: End, detail: str = "") -> None:
        self.end, self.detail = end, detail


class Exchange:
    def __init__(
        self,
        connection: Connection,
        response: Response,
        deadlines: Deadlines,
        lag: LagMeter,
        socket_fault: ArmedSocketFault | None,
    ) -> None:
        self.response = response
        self.started = self.submitted = time.monotonic()
        # When the server first heard from us: the wait for a first token counts from here.
        self.asked_at = 0.0
        self.end: End = "interrupted"
        self.detail = ""
        # The socket fault, once it has acted.
        self.socket_fault: ArmedSocketFault | None = None
        self.was_slowed = self.was_reused = self.was_retried = False
        self._connection = connection
        self._deadlines = deadlines
        self._lag = lag
        self._pending = socket_fault
        self._slow_until = self._deaf_until = self._listening_since = 0.0

    @property
    def last_progress(self) -> float:
        times = self.response.reader.token_times
        return times[-1] if times else self.started

    def is_overdue(self) -> bool:
        """Whether the time for a first token has passed since the first send."""
        waited = time.monotonic() - self.started - sum(self._lag.blocks_since(self.started))
        return waited > self._deadlines.first_token

    def stop_reading(self, seconds: float) -> None:
        """From the next read on."""
        self._deaf_until, self.was_slowed = time.monotonic() + seconds, True
        self.response.until = lambda _: True

    def run(self, head: bytes, body: bytes) -> None:
        try:
            while not self._try(head, body):
                self.was_retried = True
                self._connection.close()
            self.end = "complete"
        except _Over as over:
            self.end, self.detail = over.end, over.detail
        finally:
            if self.end != "complete":
                self._connection.reset()
            elif self.response.reusable:
                self._connection.keep(after_error=self.response.status != 200)
            else:
                self._connection.close()
            self.response.release()

    def _try(self, head: bytes, body: bytes) -> bool:
        """False when a kept connection closed just as the request went out: worth one retry."""
        self.was_reused, sent_at = self._connect(), time.monotonic()
        if not self.asked_at:
            self.asked_at = sent_at if self.was_reused else self._connection.dialled_at
        self.response.expect(sent_at)
        try:
            # A server may refuse early and close while we still send; its reply tells why.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                self._upload(head, body)
            self._download()
        except TimeoutError:
            raise _Over("no-first-token", "the server did not read the request") from None
        except (OSError, MalformedResponseError) as error:
            waited = time.monotonic() - sent_at - sum(self._lag.blocks_since(sent_at))
            is_race = waited < _KEEP_ALIVE_RACE + 2 * self._connection.handshake_seconds
            # After an exception, uvicorn replies, logs it and only then closes, without a word.
            is_race |= self._connection.is_after_error
            if self.was_reused and is_race and not self.response.received:
                return False
            raise _Over("cut", str(error)) from None
        return True

    def _connect(self) -> bool:
        throttled = self._pending and self._pending.act in ("slow-read", "stop-reading")
        try:
            return self._connection.open(_SMALL_BUFFER if throttled else None)
        except ShortageError as error:
            raise _Over("out-of-files" if error.shortage == "files" else "out-of-ports") from None
        except ConnectionRefusedError as error:
            raise _Over("refused", str(error)) from None
        except OSError as error:
            raise _Over("unreachable", str(error) or type(error).__name__) from None

    def _upload(self, head: bytes, body: bytes) -> None:
        socket, socket_fault = self._connection.socket, self._pending
        socket.settimeout(self._deadlines.first_token)
        if not (body and socket_fault and socket_fault.phase == "upload"):
            # Nearly always one send is enough, and gevent's `sendall` is slow to begin.
            if (sent := socket.send(whole := head + body)) < len(whole):
                socket.sendall(whole[sent:])
        elif socket_fault.act == "trickle":
            self._pending, self.socket_fault, self.was_slowed = None, socket_fault, True
            socket.sendall(head)
            size = len(body) // _TRICKLE_PIECES + 1
            for start in range(0, len(body), size):
                gevent.sleep(socket_fault.seconds / _TRICKLE_PIECES)
                socket.sendall(body[start : start + size])
        else:
            socket.sendall(head + body[: len(body) // 2])
            self._apply(socket_fault)
            socket.sendall(body[len(body) // 2 :])

    def _download(self) -> None:
        response = self.response
        self.submitted = self._listening_since = time.monotonic()
        while not ((reader := response.reader).refused or response.complete):
            if (deaf_for := self._deaf_until - time.monotonic()) > 0:
                gevent.sleep(deaf_for)
                self._listening_since = time.monotonic()
            wait = self._time_left()
            if self._pending and self._pending.phase == "queued" and reader.token_times:
                self._pending = None
            if socket_fault := self._pending:
                if socket_fault.delay is not None:
                    wait = min(wait, self.submitted + socket_fault.delay - time.monotonic())
                if socket_fault.is_due(reader) or wait <= 0:
                    self._apply(socket_fault)
                    self._listening_since = time.monotonic()
                    continue
            if time.monotonic() < self._slow_until:
                self._sip(wait)
            else:
                response.until = socket_fault.is_due if socket_fault else None
                # A first token may come meanwhile, after which the other deadline holds.
                pump(self._connection.socket, response, min(wait, self._deadlines.stall))
        if reader.refused:
            raise _Over("oversized")

    def _time_left(self) -> float:
        is_flowing = not self.response.reader.awaits_first_token
        limit = self._deadlines.stall if is_flowing else self._deadlines.first_token
        since = max(self._listening_since, self.last_progress)
        if failed_at := self.response.failed_at:
            limit, since = ERROR_BODY_SECONDS, max(self._listening_since, failed_at)
        left = since + limit + sum(self._lag.blocks_since(since)) - time.monotonic()
        if left <= 0 and failed_at:
            raise _Over("cut", "the error's body did not end")
        if left <= 0:
            raise _Over("stalled" if is_flowing else "no-first-token", f"waited {limit:g} s")
        return left

    def _sip(self, wait: float) -> None:
        socket, self._listening_since = self._connection.socket, time.monotonic()
        gevent.sleep(_SLOW_READ_PAUSE)
        socket.settimeout(wait)
        with suppress(TimeoutError):
            self.response.feed(socket.recv(_SLOW_READ_SIZE), time.monotonic())

    def _apply(self, socket_fault: ArmedSocketFault) -> None:
        self._pending, self.socket_fault = None, socket_fault
        if socket_fault.act == "slow-read":
            self._slow_until, self.was_slowed = time.monotonic() + socket_fault.seconds, True
        elif socket_fault.act == "stop-reading":
            self.stop_reading(socket_fault.seconds)
        else:
            if socket_fault.act != "rst":
                self._leave_by_fin(_FIN_LINGER if socket_fault.act == "fin" else _HALF_CLOSE_LINGER)
            raise _Over("dropped", socket_fault.phase)

    def _leave_by_fin(self, linger: float) -> None:
        self._connection.send_fin()
        self._connection.socket.settimeout(None)
        with suppress(OSError), gevent.Timeout(linger, TimeoutError):
            while self._connection.socket.recv(READ_SIZE):
                gevent.sleep(0)
        self._connection.close()
