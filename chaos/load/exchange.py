"""One request and its response on a socket, under deadlines and maybe a socket fault."""

import ssl
import time
from contextlib import suppress
from dataclasses import dataclass

import gevent

from chaos.load.connection import Connection
from chaos.load.lag import LagMeter
from chaos.load.response import MalformedResponseError, Response
from chaos.load.sabotage import Sabotage
from chaos.wire import End

_READ_SIZE = 65536
_SMALL_BUFFER = 2048
_SLOW_READ_SIZE, _SLOW_READ_PAUSE = 256, 0.05
_TRICKLE_PIECES = 20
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
        sabotage: Sabotage | None,
    ) -> None:
        self.response = response
        self.started = self.last_progress = time.monotonic()
        self.end: End = "interrupted"
        self.detail = ""
        # The socket fault, once it has acted.
        self.struck_by: Sabotage | None = None
        self.was_slowed = False
        self._connection = connection
        self._deadlines = deadlines
        self._lag = lag
        self._pending = sabotage
        self._slow_until = self._deaf_until = 0.0

    def stop_reading(self, seconds: float) -> None:
        """From the next read on."""
        self._deaf_until, self.was_slowed = time.monotonic() + seconds, True

    def run(self, head: bytes, body: bytes) -> None:
        try:
            while not self._try(head, body):
                self._connection.close()
            self.end = "complete"
        except _Over as over:
            self.end, self.detail = over.end, over.detail
        finally:
            if self.end != "complete":
                self._connection.reset()
            elif self.response.reusable:
                self._connection.keep()
            else:
                self._connection.close()
            self.response.release()

    def _try(self, head: bytes, body: bytes) -> bool:
        """False when a reused connection closed before any reply, which is worth one retry."""
        reused = self._connect()
        try:
            # A server may refuse early and close while we still send; its reply tells why.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                self._upload(head, body)
            self._download()
        except TimeoutError:
            raise _Over("no-first-token", "the server did not read the request") from None
        except (OSError, MalformedResponseError) as error:
            if reused and not self.response.received:
                return False
            raise _Over("cut", str(error)) from None
        return True

    def _connect(self) -> bool:
        throttled = self._pending and self._pending.act in ("slow-read", "stop-reading")
        try:
            return self._connection.open(_SMALL_BUFFER if throttled else None)
        except ConnectionRefusedError as error:
            raise _Over("refused", str(error)) from None
        except OSError as error:
            raise _Over("unreachable", str(error) or type(error).__name__) from None

    def _upload(self, head: bytes, body: bytes) -> None:
        socket, sabotage = self._connection.socket, self._pending
        socket.settimeout(self._deadlines.first_token)
        if not sabotage or sabotage.phase != "upload":
            socket.sendall(head + body)
        elif sabotage.act == "trickle":
            self._pending, self.struck_by, self.was_slowed = None, sabotage, True
            socket.sendall(head)
            size = len(body) // _TRICKLE_PIECES + 1
            for start in range(0, len(body), size):
                gevent.sleep(sabotage.seconds / _TRICKLE_PIECES)
                socket.sendall(body[start : start + size])
        else:
            socket.sendall(head + body[: len(body) // 2])
            self._strike(sabotage)
            socket.sendall(body[len(body) // 2 :])

    def _download(self) -> None:
        socket, response, reader = self._connection.socket, self.response, self.response.reader
        submitted = waiting_since = time.monotonic()
        tokens, limit, blocked = 0, self._deadlines.first_token, self._lag.blocked()
        while not response.complete:
            now = time.monotonic()
            if now < self._deaf_until:
                gevent.sleep(self._deaf_until - now)
                waiting_since = now = time.monotonic()
            wait = waiting_since + limit + self._lag.blocked() - blocked - now
            if wait <= 0:
                raise _Over("stalled" if tokens else "no-first-token", f"waited {limit:g} s")
            if sabotage := self._pending:
                strike_in = None if sabotage.delay is None else submitted + sabotage.delay - now
                if sabotage.is_due(reader) or (strike_in is not None and strike_in <= 0):
                    self._strike(sabotage)
                    waiting_since = time.monotonic()
                    continue
                wait = min(wait, strike_in or wait)
            size = _READ_SIZE
            if now < self._slow_until:
                size, waiting_since = _SLOW_READ_SIZE, now
                gevent.sleep(_SLOW_READ_PAUSE)
            socket.settimeout(wait)
            try:
                data = socket.recv(size)
            except TimeoutError:
                continue
            self._take(data)
            if len(reader.token_times) > tokens:
                tokens, limit = len(reader.token_times), self._deadlines.stall
                self.last_progress = waiting_since = reader.token_times[-1]
                blocked = self._lag.blocked()
                if self._pending and self._pending.phase == "queued":
                    self._pending = None
            if len(data) == _READ_SIZE:
                # recv never yields while bytes wait, so a flood would starve every other user.
                gevent.sleep(0)

    def _take(self, data: bytes) -> None:
        if data:
            self.response.feed(data, time.monotonic())
            if self.response.reader.refused:
                raise _Over("oversized")
            return
        self.response.feed_eof()
        if not self.response.complete:
            raise ConnectionAbortedError("the server closed the connection")

    def _strike(self, sabotage: Sabotage) -> None:
        self._pending, self.struck_by = None, sabotage
        if sabotage.act == "slow-read":
            self._slow_until, self.was_slowed = time.monotonic() + sabotage.seconds, True
        elif sabotage.act == "stop-reading":
            self.stop_reading(sabotage.seconds)
        else:
            if sabotage.act != "rst":
                self._leave_by_fin(_FIN_LINGER if sabotage.act == "fin" else _HALF_CLOSE_LINGER)
            raise _Over("dropped", sabotage.phase)

    def _leave_by_fin(self, linger: float) -> None:
        self._connection.send_fin()
        self._connection.socket.settimeout(None)
        with suppress(OSError), gevent.Timeout(linger, TimeoutError):
            while self._connection.socket.recv(_READ_SIZE):
                gevent.sleep(0)
        self._connection.close()
