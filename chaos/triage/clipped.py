"""Text that keeps its start and its end, however much is added."""

_GAP = "\n[... cut ...]\n"


class Clipped:
    __slots__ = ("_limit", "_parts", "_size")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[str] = []
        self._size = 0

    def add(self, lines: str) -> None:
        self._parts.append(lines)
        self._size += len(lines) + 1
        if self._size > 4 * self._limit:
            self._parts = [self.text()]
            self._size = self._limit

    def text(self) -> str:
        whole = "\n".join(self._parts)
        if len(whole) <= self._limit:
            return whole
        head = self._limit // 4
        return whole[:head] + _GAP + whole[head + len(_GAP) - self._limit :]
