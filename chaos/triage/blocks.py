"""Cuts bytes into blocks of whole lines, and finds the few lines that are worth parsing."""

import re
from collections.abc import Iterator

from chaos.triage.wording import NEEDLES

LONGEST_LINE = 256 * 1024

# "Internal Server Error" can be on every line of an access log.
_ERROR_NAME = re.compile(rb"Error(?<! Error)")


class Blocks:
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


def notable_lines(block: bytes) -> list[int]:
    """Where the lines start that could begin or change an incident, in order.

    A substring search runs some fifty times faster than parsing each line.
    """
    starts = set()
    for needle in NEEDLES:
        found = block.find(needle)
        while found >= 0:
            starts.add(block.rfind(b"\n", 0, found) + 1)
            found = block.find(needle, block.find(b"\n", found))
    match = _ERROR_NAME.search(block)
    while match:
        starts.add(block.rfind(b"\n", 0, match.start()) + 1)
        match = _ERROR_NAME.search(block, block.find(b"\n", match.end()))
    return sorted(starts)
