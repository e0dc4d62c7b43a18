"""Feeds a response from the event loop's own callback, so a chunk costs no greenlet switch."""

import ssl
from collections.abc import Callable
from contextlib import closing
from time import monotonic
from typing import Any

import gevent
from gevent.hub import Waiter

from chaos.load.arrivals import read_stamped
from chaos.load.connection import Socket
from chaos.load.response import Response

READ_SIZE = 65536
# One for all streams. A new one for each read, cut down to its size, fragments the heap for good.
_BUFFER = memoryview(bytearray(READ_SIZE))
_READABLE = 1
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

# Reads a socket into a buffer. It gives the size, and when the last byte came.
Read = Callable[[Any, memoryview], tuple[int, float]]


def pump(socket: Socket, response: Response, seconds: float) -> None:
    """Returns once the time has passed, or the response has ended or met its `until`."""
    source: tuple[Read, Any]
    if isinstance(socket, ssl.SSLSocket):
        socket.settimeout(0)
        # What TLS has decrypted already does not make the socket readable.
        if socket.pending():
            size, now = _read_tls(socket, _BUFFER)
            response.feed(_BUFFER[:size], now)
            return
        source = _read_tls, socket
    else:
        source = read_stamped, socket._sock  # type: ignore[attr-defined]
    loop = gevent.get_hub().loop
    waiter: Waiter[None] = Waiter()
    readable, timer = loop.io(socket.fileno(), _READABLE), loop.timer(seconds)
    with closing(readable), closing(timer):
        readable.start(_on_readable, *source, response, waiter)
        timer.start(waiter.switch, None, update=True)
        waiter.get()


def _on_readable(read: Read, socket: Any, response: Response, waiter: "Waiter[None]") -> None:
    # One read a turn, so that a flood cannot starve the other streams.
    try:
        size, came = read(socket, _BUFFER)
        if response.feed(_BUFFER[:size], came):
            return
    except _NOT_YET:
        return
    except Exception as error:
        waiter.throw(error)
    else:
        waiter.switch(None)


def _read_tls(socket: ssl.SSLSocket, buffer: memoryview) -> tuple[int, float]:
    return socket.recv_into(buffer), monotonic()
