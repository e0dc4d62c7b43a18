"""Reads that say when their bytes arrived, which lets the event loop gather them.

Waking costs more than checking a chunk. Linux stamps each packet as it comes in, so the loop can
pause between turns and still time each read truly. Only reads are stamped: a wait to connect or
to send may last up to GATHER longer, and that counts towards the time to the first token.
"""

import socket
import struct
import sys
import time
from contextlib import suppress
from typing import Any

import gevent
from gevent.monkey import get_original

# The least time from one turn of the loop to the next, while chunks flow.
GATHER = 0.002
# A stamp that is further from the turn's start comes of a stepped clock, or of bytes left unread.
_PLAUSIBLE = 0.02
_SO_TIMESTAMPNS = 35  # Python has no name for it.
_TIMESPEC = struct.Struct("ll")
_unpack_stamp = _TIMESPEC.unpack
_ROOM = socket.CMSG_SPACE(_TIMESPEC.size)
_LAST_OF_ALL = -2
_sleep_with_the_loop = get_original("time", "sleep")


def ask_for_stamps(connection: socket.socket) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


class _Turn:
    """The turn of the event loop that is under way."""

    def __init__(self) -> None:
        # 0 until a stamped read.
        self.began = 0.0
        self.wall_clock_lead = 0.0
        self._ending: Any = None

    def begin(self) -> None:
        self.began = time.monotonic()
        self.wall_clock_lead = time.time() - self.began
        if self._ending is None:
            self._ending = gevent.get_hub().loop.prepare(priority=_LAST_OF_ALL)
        self._ending.start(self._end)

    def _end(self) -> None:
        self._ending.stop()
        rest, self.began = self.began + GATHER - time.monotonic(), 0.0
        if rest > 0:
            _sleep_with_the_loop(rest)


_TURN = _Turn()


def read_stamped(connection: socket.socket, buffer: memoryview) -> tuple[int, float]:
    """The size of one read, and when its last byte came."""
    size, notes, _, _ = connection.recvmsg_into([buffer], _ROOM)
    if notes:
        if not _TURN.began:
            _TURN.begin()
        seconds, nanoseconds = _unpack_stamp(notes[0][2])
        came = seconds - _TURN.wall_clock_lead + nanoseconds * 1e-9
        if -_PLAUSIBLE < came - _TURN.began < _PLAUSIBLE:
            return size, came
    return size, time.monotonic()
