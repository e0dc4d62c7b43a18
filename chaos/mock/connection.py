"""One HTTP/1.1 connection: parsing, keep-alive, streamed bodies and backpressure."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import cast
from urllib.parse import parse_qsl

import httptools

from chaos.mock import log

IDLE_SECONDS = 5
MAX_REQUEST_BYTES = 16 * 2**20
MAX_PIPELINED = 64


@dataclass
class HttpRequest:
    method: str = ""
    target: bytes = b""
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    keep_alive: bool = False
    version: str = "1.1"

    @property
    def path(self) -> str:
        return self.target.partition(b"?")[0].decode("latin-1")

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition(b"?")[2].decode("latin-1")))


RouteHandler = Callable[["ClientConnection", HttpRequest], None]


class ClientConnection(asyncio.Protocol):
    """Calls `handle` for one request at a time, which answers with `reply` or a stream."""

    def __init__(self, handle: RouteHandler, access_log: bool) -> None:
        self.blocked = False
        self.on_disconnect: Callable[[], None] | None = None
        self._handle = handle
        self._access_log = access_log
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._arriving = self._current = HttpRequest()
        self._arrived_bytes = 0
        self._pending: deque[HttpRequest] = deque()
        self._busy = False
        self._chunked = False
        self._idle_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        self._stop_idling()
        self._arrived_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._give_up(400, b"Invalid HTTP request received.")
        else:
            if self._arrived_bytes > MAX_REQUEST_BYTES or len(self._pending) > MAX_PIPELINED:
                self._give_up(413, b"A request is limited to 16 MiB, a pipeline to 64 requests.")
            else:
                self._serve_next()

    def eof_received(self) -> None:
        if self._busy:
            self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_idling()
        self._parser = None
        notify, self.on_disconnect = self.on_disconnect, None
        if notify:
            notify()

    def pause_writing(self) -> None:
        self.blocked = True

    def resume_writing(self) -> None:
        self.blocked = False
        self._serve_next()

    def on_url(self, url: bytes) -> None:
        self._arriving.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._arriving.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self._arriving.headers.get(b"expect") == b"100-continue" and not self._busy:
            self._send(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        self._arriving.body += body

    def on_message_complete(self) -> None:
        assert self._parser
        request, self._arriving, self._arrived_bytes = self._arriving, HttpRequest(), 0
        request.method = self._parser.get_method().decode()
        request.version = self._parser.get_http_version()
        request.keep_alive = request.version == "1.1" and self._parser.should_keep_alive()
        self._pending.append(request)

    def reply(self, status: int, body: bytes, kind: str = "application/json") -> None:
        head = self._head(status, f"content-length: {len(body)}\r\ncontent-type: {kind}\r\n")
        self._send(head if self._current.method == "HEAD" else head + body)
        self._finish()

    def begin_stream(self, chunked: bool) -> None:
        self._chunked = chunked and self._current.version == "1.1"
        self._current.keep_alive &= self._chunked
        framing = "transfer-encoding: chunked\r\n" if self._chunked else ""
        self._send(self._head(200, f"content-type: text/event-stream; charset=utf-8\r\n{framing}"))

    def write(self, data: bytes) -> None:
        self._send(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def end_stream(self) -> None:
        if self._chunked:
            self._send(b"0\r\n\r\n")
        self._finish()

    def cut(self) -> None:
        """Close without ending the body."""
        self.on_disconnect = None
        self._transport.close()

    def _send(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _head(self, status: int, headers: str) -> bytes:
        request, outcome = self._current, f"{status} {HTTPStatus(status).phrase}"
        if self._access_log:
            host, port, *_ = self._transport.get_extra_info("peername") or ("", 0)
            line = f"{request.method} {request.target[:200].decode('latin-1')}"
            log.uvicorn("INFO", f'{host}:{port} - "{line} HTTP/{request.version}" {outcome}')
        closing = "" if request.keep_alive else "connection: close\r\n"
        return f"HTTP/1.1 {outcome}\r\nserver: uvicorn\r\n{headers}{closing}\r\n".encode()

    def _finish(self) -> None:
        self._busy, self.on_disconnect = False, None
        loop = asyncio.get_running_loop()
        if not self._current.keep_alive:
            self._transport.close()
        elif self._pending:
            loop.call_soon(self._serve_next)
        else:
            self._idle_timer = loop.call_later(IDLE_SECONDS, self._transport.close)

    def _serve_next(self) -> None:
        if self._pending and not (self._busy or self.blocked or self._transport.is_closing()):
            self._busy, self._current = True, self._pending.popleft()
            self._handle(self, self._current)

    def _give_up(self, status: int, reason: bytes) -> None:
        if self._busy:
            self._transport.abort()
        else:
            self._current = HttpRequest()
            self.reply(status, reason, "text/plain; charset=utf-8")

    def _stop_idling(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None
