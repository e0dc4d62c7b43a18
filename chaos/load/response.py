"""HTTP response framing: socket bytes in, body bytes out to a reader."""

from collections.abc import Callable

import httptools

from chaos.protocol import Reader, ServerError, parse_error

LONGEST_HEAD = 256 * 1024
LONGEST_ERROR_BODY = 64 * 1024
_OPENING_BYTES = 2048


class MalformedResponseError(Exception):
    pass


class Response:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.status: int | None = None
        self.received = 0
        # The start of the body, for the flight recorder.
        self.opening = b""
        self.complete = False
        self.reusable = False
        # When to stop feeding it before its end.
        self.until: Callable[[Reader], bool] | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._has_length = False
        self._error_body = b""
        self._now = 0.0

    def feed(self, data: bytes | memoryview, now: float) -> bool:
        """Takes one read, which is empty at the connection's end. True if more should follow."""
        if not data:
            return self._end()
        self.received += len(data)
        self._now = now
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise MalformedResponseError(f"malformed HTTP: {error}") from None
        if self.status is None and self.received > LONGEST_HEAD:
            raise MalformedResponseError(f"malformed HTTP: headers exceed {LONGEST_HEAD} bytes")
        return not (
            self.complete or self.reader.refused or (self.until and self.until(self.reader))
        )

    def _end(self) -> bool:
        # httptools never completes a body whose end is the end of the connection.
        if self.status is None or self._has_length:
            raise ConnectionAbortedError("the server closed the connection")
        self.complete = True
        return False

    def release(self) -> None:
        """Break the cycle with the parser, so that memory is freed without the collector."""
        del self._parser

    @property
    def error(self) -> ServerError | None:
        if self.status in (None, 200):
            return self.reader.error
        return parse_error(self.status or 0, self._error_body)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self._has_length = True

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self.status = status

    def on_body(self, body: bytes) -> None:
        if not self.opening:
            self.opening = body[:_OPENING_BYTES]
        if self.status == 200:
            self.reader.feed(body, self._now)
        else:
            self._error_body += body[: LONGEST_ERROR_BODY - len(self._error_body)]

    def on_message_complete(self) -> None:
        if self.status is not None:
            self.complete = True
            self.reusable = self._parser.should_keep_alive()
