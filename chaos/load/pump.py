"""Feeds a response from the event loop's own callback, so a chunk costs no greenlet switch."""

import ssl
from contextlib import closing
from time import monotonic

import gevent
from gevent.hub import Waiter

from chaos.load.arrivals import Read, stamped_reader
from chaos.load.connection import Socket
from chaos.load.response import Response

READ_SIZE = 65536
# One for all streams. A new one for each read, cut down to its size, fragments the heap for good.
_BUFFER = memoryview(bytearray(READ_SIZE))
_READABLE = 1
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def pump(socket: Socket, response: Response, seconds: float) -> None:
    """Returns once the time has passed, or the response has ended or met its `until`."""
    loop, descriptor = gevent.get_hub().loop, socket.fileno()
    waiter: Waiter[None] = Waiter()
    feed = response.feed
    if isinstance(socket, ssl.SSLSocket):
        read = _tls_reader(socket)
        # What TLS has decrypted already does not make the socket readable.
        if socket.pending():
            size, now = read()
            feed(_BUFFER[:size], now)
            return
    else:
        read = stamped_reader(socket, _BUFFER)

    def on_readable() -> None:
        # One read a turn, so that a flood cannot starve the other streams.
        try:
            size, now = read()
            if feed(_BUFFER[:size], now):
                return
        except _NOT_YET:
            return
        except Exception as error:
            waiter.throw(error)
        else:
            waiter.switch(None)

    with closing(loop.io(descriptor, _READABLE)) as readable, closing(loop.timer(seconds)) as timer:
        readable.start(on_readable)
        timer.start(waiter.switch, None, update=True)
        waiter.get()


def _tls_reader(socket: ssl.SSLSocket) -> Read:
    socket.settimeout(0)
    return lambda: (socket.recv_into(_BUFFER), monotonic())
