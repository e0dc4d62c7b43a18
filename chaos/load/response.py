"""HTTP response framing: socket bytes in, body bytes out to a reader.

Checking a stream's chunks in a row costs a fraction of checking each as it comes, with cold caches.
So they wait in a backlog, each with its time, until someone looks at the reader.
"""

import zlib
from collections.abc import Callable

import httptools

from chaos.protocol import Reader, ServerError, parse_error
from chaos.protocol.errors import ERROR_BODY_BYTES

LONGEST_HEAD = 256 * 1024
# Takes a gzip or a zlib header.
_EITHER_HEADER = 32 + zlib.MAX_WBITS
_INFLATED_PIECE = 256 * 1024
_OPENING_BYTES, _KEPT_BYTES = 2048, 2 * 1024 * 1024
_BACKLOG_BYTES = 64 * 1024


class MalformedResponseError(Exception):
    pass


class Response:
    def __init__(self, reader: Reader, is_kept: bool = False) -> None:
        self._reader = reader
        # Then `opening` is the whole body.
        self.is_kept = is_kept
        self.status: int | None = None
        self.received = 0
        # The start of the body, for the flight recorder.
        self.opening = b""
        self.complete = False
        self.reusable = False
        # When to stop feeding it before its end.
        self.until: Callable[[Reader], bool] | None = None
        # When a status other than 200 came.
        self.failed_at: float | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._has_length = False
        self._error_body = b""
        # A proxy may compress although we ask it not to.
        self._inflater: zlib._Decompress | None = None
        self._unreadable = ""
        self._now = 0.0
        # A 200 whose body needs nothing but its reader.
        self._is_plain = False
        self._backlog: list[tuple[bytes, float]] = []
        # Until so many bytes are received, a read may just join the backlog.
        self._backlog_limit = 0
        # The reader's own, which is for the request's user and not for whoever looked.
        self._crash: Exception | None = None

    @property
    def reader(self) -> Reader:
        """It has seen all that has come so far."""
        if self._backlog:
            self._catch_up()
        return self._reader

    def expect(self, now: float) -> None:
        """The request goes out, so no read can be earlier."""
        self._now = now

    def feed(self, data: bytes | memoryview, now: float) -> bool:
        """Takes one read, which is empty at the connection's end. True if more should follow."""
        if not data:
            return self._end()
        self.received += len(data)
        if now > self._now:
            self._now = now
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise MalformedResponseError(f"malformed HTTP: {error}") from None
        if self.received < self._backlog_limit and not self.until:
            return not self.complete
        reader = self.reader
        if self._crash:
            raise self._crash
        if self._unreadable:
            raise MalformedResponseError(self._unreadable)
        if self.status is None and self.received > LONGEST_HEAD:
            raise MalformedResponseError(f"malformed HTTP: headers exceed {LONGEST_HEAD} bytes")
        if self.status != 200:
            self.complete |= len(self._error_body) >= ERROR_BODY_BYTES
            # After an error's head, the caller has a new deadline to keep.
            return self.status is None
        return not (self.complete or reader.refused or (self.until and self.until(reader)))

    def _catch_up(self) -> None:
        backlog, self._backlog = self._backlog, []
        self.opening = self.opening or backlog[0][0][:_OPENING_BYTES]
        try:
            self._reader.feed_all(backlog)
        except Exception as crash:
            self._crash = self._crash or crash
        is_over = self._crash or self._reader.refused
        self._backlog_limit = 0 if is_over else self.received + _BACKLOG_BYTES

    def _end(self) -> bool:
        # httptools never completes a body whose end is the end of the connection.
        if self.status is None or self._has_length:
            raise ConnectionAbortedError("the server closed the connection")
        self.complete = True
        return False

    def release(self) -> None:
        """Nothing more will come."""
        # It makes a cycle, which only the collector would free.
        del self._parser
        if self._backlog:
            self._catch_up()
        if self._crash:
            raise self._crash

    @property
    def error(self) -> ServerError | None:
        if self.status in (None, 200):
            return self.reader.error
        return parse_error(self.status or 0, self._error_body)

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._has_length = True
        elif name == b"content-encoding":
            coding = value.strip().lower().decode("latin-1")
            if coding in ("gzip", "x-gzip", "deflate"):
                self._inflater = zlib.decompressobj(_EITHER_HEADER)
            elif coding not in ("identity", ""):
                self._unreadable = f"the body has the content-encoding {coding[:40]!r}, unasked"

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self.status = status
        if status > 200:
            self.failed_at = self._now
        self._is_plain = status == 200 and not (self._inflater or self._unreadable or self.is_kept)
        self._backlog_limit = _BACKLOG_BYTES if self._is_plain else 0

    def on_body(self, body: bytes) -> None:
        if self._is_plain:
            self._backlog.append((body, self._now))
        elif self._unreadable:
            return
        elif self._inflater is None:
            self._take(body)
        else:
            try:
                self._inflate(self._inflater, body)
            except zlib.error as error:
                self._unreadable = f"the compressed body is corrupt: {error}"

    def _inflate(self, inflater: "zlib._Decompress", data: bytes) -> None:
        """In pieces, since a few bytes can stand for a thousand times as many."""
        while not self.reader.refused and len(self._error_body) < ERROR_BODY_BYTES:
            if inflater.eof:
                inflater = self._inflater = zlib.decompressobj(_EITHER_HEADER)
            piece = inflater.decompress(data, _INFLATED_PIECE)
            self._take(piece)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if not data and len(piece) < _INFLATED_PIECE:
                return

    def _take(self, body: bytes) -> None:
        if self.is_kept:
            self.opening += body[: _KEPT_BYTES - len(self.opening)]
        elif not self.opening:
            self.opening = body[:_OPENING_BYTES]
        if self.status == 200:
            self.reader.feed(body, self._now)
        else:
            self._error_body += body[: ERROR_BODY_BYTES - len(self._error_body)]

    def on_message_complete(self) -> None:
        if self.status is not None:
            self.complete = True
            self.reusable = self._parser.should_keep_alive()
