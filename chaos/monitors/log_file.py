"""Follows a log file through rotation and truncation."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

import anyio
import anyio.lowlevel

from chaos.monitors.recorder import Recorder, next_tick
from chaos.util import clock
from chaos.util.errors import UsageError

_READ_SIZE = 1 << 18
_POLL = clock.TICK
_REMEMBERED_BYTES = 256
_START_BYTES = 4 << 20


class LogFile:
    def __init__(self, path: Path) -> None:
        """Starts at the end: what the server logged before the run is not the run's."""
        self._path = path
        try:
            self._open()
        except OSError as error:
            raise UsageError(f"--server-log {path}: {error.strerror}.") from None
        self._offset = os.fstat(self._file).st_size
        start = max(0, self._offset - _REMEMBERED_BYTES)
        self._last_bytes = os.pread(self._file, self._offset - start, start)

    def _open(self) -> None:
        if not stat.S_ISREG(self._path.stat().st_mode):
            raise OSError(0, "Not a regular file")
        self._file = os.open(self._path, os.O_RDONLY)
        self._offset, self._last_bytes = 0, b""
        self._lives_elsewhere = False

    def start(self) -> bytes:
        """Its first lines, which may tell of the server's start."""
        return os.pread(self._file, _START_BYTES, 0)

    def close(self) -> None:
        os.close(self._file)

    def read(self) -> bytes:
        """Some new bytes, or nothing. Raises OSError while the path leads to no readable file."""
        # Size alone would miss a file that was truncated and has already grown past our place.
        known = len(self._last_bytes)
        if os.pread(self._file, known, self._offset - known) != self._last_bytes:
            self._offset, self._last_bytes = 0, b""
        data = os.pread(self._file, _READ_SIZE, self._offset)
        self._offset += len(data)
        self._last_bytes = (self._last_bytes + data)[-_REMEMBERED_BYTES:]
        try:
            at_path = self._path.stat()
        except OSError:
            # A file that was moved or deleted is still in sight if the server writes to it.
            self._lives_elsewhere |= bool(data)
            if self._lives_elsewhere:
                return data
            raise
        # After a rotation the server may go on writing to the old file, until the new one grows.
        if data or os.path.samestat(at_path, os.fstat(self._file)) or not at_path.st_size:
            return data
        rotated = self._file
        self._open()
        os.close(rotated)
        return self.read()

    async def follow(self, recorder: Recorder, take: Callable[[bytes], None]) -> None:
        while True:
            try:
                data = self.read()
            except OSError as error:
                data = b""
                recorder.note_source("log", False, f"{self._path}: {error.strerror}")
            else:
                recorder.note_source("log", True)
            if data:
                take(data)
            await (anyio.lowlevel.checkpoint() if data else next_tick(_POLL))
