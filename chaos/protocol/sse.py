"""Server-sent events, framed on bytes so that U+2028 and split characters do no harm."""

import re
from typing import Protocol

_BOM = b"\xef\xbb\xbf"
_FIELD_NAME = re.compile(rb"[A-Za-z][\w-]*")
_CR = ord("\r")


class OversizedEventError(Exception):
    pass


class Sink(Protocol):
    def on_event(self, name: bytes, data: bytes) -> None: ...

    def on_stray_line(self, line: bytes) -> None: ...


class Framer:
    """Turns bytes, split anywhere, into calls on a sink."""

    __slots__ = ("_after_cr", "_data", "_first_line", "_limit", "_line", "_name", "is_idle")

    def __init__(self, event_bytes: int) -> None:
        self._limit = event_bytes
        self._line = bytearray()
        self._data = bytearray()
        self._name = b""
        self._first_line = True
        self._after_cr = False
        self.is_idle = False  # between events, with nothing held

    def feed(self, data: bytes, sink: Sink) -> None:
        """Raises OversizedEventError once an event outgrows the limit, ended or not."""
        if not data:
            return
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        if _CR in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = data.split(b"\n")
        for line in lines:
            if self._line:
                line = b"".join((self._line, line))
                self._line.clear()
            self._take_line(line, sink)
        self._line += rest
        if len(self._data) + len(self._line) > self._limit:
            raise OversizedEventError
        self.is_idle = not (
            self._line or self._data or self._name or self._after_cr or self._first_line
        )

    def finish(self, sink: Sink) -> bytes:
        """The data of an event that the stream ended in the middle of."""
        if self._line:
            self._take_line(bytes(self._line), sink)
            self._line.clear()
        return bytes(self._data).strip()

    def _take_line(self, line: bytes, sink: Sink) -> None:
        if len(self._data) + len(line) > self._limit:
            raise OversizedEventError
        if self._first_line:
            self._first_line = False
            line = line.removeprefix(_BOM)
        if not line:
            name, self._name = self._name, b""
            if self._data:
                data = bytes(self._data[:-1])
                self._data.clear()
                sink.on_event(name, data)
            return
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value
            self._data += b"\n"
        elif field == b"event":
            self._name = value
        elif field == b"error":  # how some llama.cpp builds report errors
            sink.on_event(field, value)
        elif field and not _FIELD_NAME.fullmatch(field):
            sink.on_stray_line(line)
