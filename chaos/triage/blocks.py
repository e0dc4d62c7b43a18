"""Cuts bytes into blocks of whole lines, and finds the few lines that are worth parsing."""

import re
from collections.abc import Iterator
from heapq import heappop, heapreplace

from chaos.triage.wording import NEEDLES

LONGEST_LINE = 256 * 1024

_STAMP = rb"(?:\d{4}-\d\d-\d\dT\S++ (?:std... F )?|[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d )"
_STAMPS = re.compile(rb"\n" + _STAMP)
_FRAMES = re.compile(
    rb'(?P<stamp>%b)?+(?P<prefix>.{0,300}?)  File ".*+\n(?P<run>'
    rb'(?:(?(stamp)%b)(?P=prefix)  (?:File "|  (?! *+[|+])).{1,1000}+(?<!\s)\n)++)'
    % (_STAMP, _STAMP)
)
# Without indentation, only what lies between two frames is surely source code.
_FLAT_FRAMES = re.compile(
    rb'(?P<stamp>)(?P<prefix>.{0,300}?)File ".*+\n(?P<run>(?:'
    rb"(?:(?P=prefix)(?![\w.]++[:\n]|terminate )[a-z_].{1,1000}+(?<!\s)\n)?+"
    rb"(?:(?P=prefix)[~^]{1,1000}+\n)?+"
    rb'(?P=prefix)File "[^"\n]{1,500}+", line \d++, in \S{1,200}+\n)++)'
)
_UNSKETCHED = bytes(set(range(256)) - set(b"acdfghilnruvwxyLE-,"))
_SKETCHES = [(one, one.translate(None, _UNSKETCHED)) for one in sorted((*NEEDLES, b"Error"))]


class LineBlocks:
    """Yields blocks that end in LF. In them, CR LF marks a line that a lone CR ended."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        for start in range(0, len(data), LONGEST_LINE):
            piece = self._line_ends(data[start : start + LONGEST_LINE])
            first, last = piece.find(b"\n"), piece.rfind(b"\n")
            room = LONGEST_LINE - len(self._unfinished)
            if first < 0:
                self._unfinished += piece[:room]
                continue
            block = b"".join((self._unfinished, piece[: min(first, room)], piece[first : last + 1]))
            self._unfinished = bytearray(piece[last + 1 :])
            yield block

    def rest(self) -> bytes:
        """The last line, which has no line end."""
        rest = bytes(self._unfinished)
        self._unfinished.clear()
        self._after_cr = False
        return rest + b"\n" if rest else b""

    def _line_ends(self, piece: bytes) -> bytes:
        if self._after_cr:
            piece = b"\r" + piece
        self._after_cr = piece.endswith(b"\r")
        if b"\r" not in piece:
            return piece
        return piece.removesuffix(b"\r").replace(b"\r\n", b"\n").replace(b"\r", b"\r\n")


def frames_after(block: bytes, start: int, first: str) -> tuple[str, int] | None:
    """The frames and source lines after the frame `first` with its prefix, and where they end."""
    margin, indented, _ = first.partition('  File "')
    if not indented:
        margin = first.partition('File "')[0]
    found = (_FRAMES if indented else _FLAT_FRAMES).match(block, start)
    if not found:
        return None
    run = b"\n" + found["run"]
    if found["stamp"]:
        run = _STAMPS.sub(b"\n", run)
    if found["prefix"]:
        run = run.replace(b"\n" + found["prefix"], b"\n" + margin.encode())
    return run[1:-1].decode(errors="replace"), found.end()


class Notable:
    """Finds the lines of a block that could begin or change an incident.

    A substring search is many times faster than parsing each line.
    """

    def __init__(self, block: bytes) -> None:
        self._block = block
        # Most needles are ruled out on a copy that is a fraction of the size: some letters only.
        sketch = block.translate(None, _UNSKETCHED)
        self._next = [(-1, needle) for needle, its in _SKETCHES if its in sketch]

    def after(self, start: int) -> int:
        """Where the first such line from `start` on begins, or else the block's end."""
        block, heap = self._block, self._next
        while heap and heap[0][0] < start:
            needle = heap[0][1]
            found = block.find(needle, start)
            # "Internal Server Error" can be on every line of an access log.
            while needle == b"Error" and found > 0 and block[found - 1] == ord(" "):
                found = block.find(needle, found + 1)
            if found < 0:
                heappop(heap)
            else:
                heapreplace(heap, (found, needle))
        return block.rfind(b"\n", 0, heap[0][0]) + 1 if heap else len(block)
