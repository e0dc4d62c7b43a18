"""One user's HTTP/1.1 connection, with the socket in reach of faults."""

import ssl
import struct
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from select import POLLIN
from typing import Any
from urllib.parse import quote, urlsplit

import gevent
from gevent import monkey, socket
from gevent.lock import Semaphore

from chaos import __version__
from chaos.core.recorded_request import Method
from chaos.load.arrivals import ask_for_stamps
from chaos.util.errors import Shortage
from chaos.util.limits import shortage_behind
from chaos.wire import Endpoint

# vLLM closes idle connections after 5 s. Retiring ours sooner avoids racing it.
LONGEST_IDLE = 3.0
_LOOKUP_LASTS = 1.0

Socket = socket.socket
# gevent's own would go through the event loop.
_Poll = monkey.get_original("select", "poll")


class ShortageError(OSError):
    def __init__(self, shortage: Shortage) -> None:
        super().__init__(f"the tester is out of {shortage}")
        self.shortage = shortage


class Route:
    """Where requests go and what they all share."""

    def __init__(self, endpoint: Endpoint) -> None:
        parts = urlsplit(endpoint.url)
        secure = parts.scheme == "https"
        self.host = parts.hostname or ""
        self.port = parts.port or (443 if secure else 80)
        self.tls = _tls_context(endpoint) if secure else None
        self._base_path = quote(parts.path, safe="/%:@!$&'()*+,;=")
        name = f"[{self.host}]" if ":" in self.host else self.host.encode("idna").decode()
        self._headers = {
            "host": f"{name}:{parts.port}" if parts.port else name,
            "user-agent": f"vllm-chaos/{__version__}",
            "content-type": "application/json",
            "accept-encoding": "identity",
        }
        self.add_headers(endpoint.headers)
        self._addresses: Sequence[Any] = ()
        self._addresses_expire = 0.0
        self._looking_up = Semaphore()

    def addresses(self) -> Sequence[Any]:
        """A lookup goes through a thread, so connections that open together share one."""
        with self._looking_up:
            if time.monotonic() >= self._addresses_expire:
                self._addresses = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
                self._addresses_expire = time.monotonic() + _LOOKUP_LASTS
        return self._addresses

    def add_headers(self, headers: Mapping[str, str]) -> None:
        self._headers |= {name.lower(): value for name, value in headers.items()}

    def head(
        self, path: str, length: int, headers: Mapping[str, str], method: Method = "POST"
    ) -> bytes:
        merged = self._headers.copy()
        for name, value in headers.items():
            merged[name.lower()] = value
        if method == "GET":
            del merged["content-type"]
        else:
            merged["content-length"] = str(length)
        lines = [f"{method} {self._base_path}{path} HTTP/1.1", *map(": ".join, merged.items())]
        if "\r" in (joined := "".join(lines)) or "\n" in joined:
            raise ValueError("A request's path or header holds a line break.")
        return "\r\n".join([*lines, "", ""]).encode()


def _tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=endpoint.ca_file)
    if endpoint.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _dial(candidate: Socket, address: Any, timeout: float) -> None:
    """On one host the handshake ends at once. gevent alone would still let every other user run."""
    candidate.settimeout(0)
    with suppress(BlockingIOError):
        candidate.connect(address)
    candidate.settimeout(timeout)
    candidate.connect(address)


class Connection:
    def __init__(self, route: Route, connect_timeout: float) -> None:
        self.route = route
        self._connect_timeout = connect_timeout
        self._socket: Socket | None = None
        self._idle_since = 0.0
        self._is_throttled = False
        # The last reply that it carried was an error.
        self.is_after_error = False
        # When it began to connect, after the name was looked up.
        self.dialled_at = self.handshake_seconds = 0.0

    @property
    def socket(self) -> Socket:
        assert self._socket is not None
        return self._socket

    def open(self, receive_buffer: int | None = None) -> bool:
        """Make the connection ready for a request. True if it has carried one before."""
        is_fresh = time.monotonic() - self._idle_since < LONGEST_IDLE
        may_reuse = self._socket and is_fresh and not (receive_buffer or self._is_throttled)
        if may_reuse and not self._was_closed():
            return True
        self.close()
        self._is_throttled = bool(receive_buffer)
        self._socket = self._connect(receive_buffer)
        if self.route.tls:
            self._socket = self.route.tls.wrap_socket(self._socket, server_hostname=self.route.host)
        return False

    def _was_closed(self) -> bool:
        """Between requests, a server has nothing else to say."""
        poll = _Poll()
        poll.register(self.socket, POLLIN)
        return bool(poll.poll(0))

    def _connect(self, receive_buffer: int | None) -> Socket:
        found: Sequence[Any] = ()
        failures = [OSError("the host has no address")]
        try:
            with gevent.Timeout(self._connect_timeout, TimeoutError("the name lookup timed out")):
                found = self.route.addresses()
        except OSError as error:
            failures.append(error)
        self.dialled_at = time.monotonic()
        for family, kind, _, _, address in found:
            try:
                candidate = self._socket = socket.socket(family, kind)
                candidate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ask_for_stamps(candidate)
                if receive_buffer:
                    # Only a buffer set before connecting limits the window that the server sees.
                    candidate.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
                began = time.monotonic()
                _dial(candidate, address, self._connect_timeout)
                self.handshake_seconds = time.monotonic() - began
            except OSError as error:
                failures.append(error)
                self.close()
            else:
                return candidate
        if shortage := shortage_behind(failures, self.route.host, self.route.port):
            raise ShortageError(shortage)
        # A refusal says more than another address having no route.
        raise next((f for f in failures if isinstance(f, ConnectionRefusedError)), failures[-1])

    def keep(self, after_error: bool) -> None:
        self._idle_since, self.is_after_error = time.monotonic(), after_error

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def send_fin(self) -> None:
        """A bare close would send RST instead whenever unread bytes are waiting."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def reset(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
        self.close()
