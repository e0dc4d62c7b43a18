"""Finds where the news begins when a log command starts again and repeats itself."""

from collections import deque
from dataclasses import dataclass

_HEAD, _TAIL = 1024, 8192
# A command that fails may add a few lines of its own, which no replay will have.
_OWN_LINES = 3
# Anything shorter could match by chance.
_DISTINCTIVE = 200


@dataclass
class Printed:
    """The two ends of what one run of the command printed."""

    head: bytes = b""
    tail: bytes = b""
    size: int = 0

    def add(self, data: bytes) -> None:
        self.head += data[: _HEAD - len(self.head)]
        self.tail = (self.tail + data)[-_TAIL:]
        self.size += len(data)


class Overlaps:
    def __init__(self) -> None:
        self._earlier: deque[Printed] = deque(maxlen=16)

    def remember(self, stream: Printed) -> None:
        if stream.size and stream not in self._earlier:
            self._earlier.append(stream)
            # A row of error messages must not push the real log out of memory.
            self._earlier = deque(sorted(self._earlier, key=lambda s: s.size >= _HEAD), maxlen=16)

    def is_still_repeating(self, stream: Printed) -> bool:
        """It began as an earlier one did, and has not yet come as far."""
        return len(stream.head) == _HEAD and any(
            earlier.head == stream.head and stream.size < earlier.size - _TAIL
            for earlier in self._earlier
        )

    def unseen(self, backlog: bytes, skipped: int = 0) -> bytes:
        """`skipped` is how many bytes came before `backlog`, and were not kept."""
        ends = [_end_of(earlier, backlog, skipped) for earlier in self._earlier]
        return backlog[max(ends, default=0) :]


def _end_of(earlier: Printed, backlog: bytes, skipped: int) -> int:
    tail, size = earlier.tail, earlier.size
    for _ in range(_OWN_LINES + 1):
        # By position first: a log can repeat itself, and only the position tells the copies apart.
        end = size - skipped
        if tail and end >= len(tail) and backlog[end - len(tail) : end] == tail:
            return end
        if len(tail) >= _DISTINCTIVE and (at := backlog.find(tail)) >= 0:
            return at + len(tail)
        if overlap := _overlap(tail, backlog):
            return overlap
        shorter = tail[: tail.rfind(b"\n", 0, -1) + 1]
        tail, size = shorter, size - len(tail) + len(shorter)
    return 0


def _overlap(tail: bytes, backlog: bytes) -> int:
    """For a replay of only the last few lines."""
    start = 0
    while start := tail.find(b"\n", start, -1) + 1:
        if backlog.startswith(tail[start:]):
            return len(tail) - start
    return 0
