"""Edges that the server failed on. Sent again at once, a fatal one would keep it down for good."""

import time

# After this it is tried again, since it may only have been in flight when something else struck.
REST_SECONDS = 3600.0
_MOST = 4096


class RestingEdges:
    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def add(self, edge: str) -> None:
        self._until.pop(edge, None)
        self._until[edge] = time.monotonic() + REST_SECONDS
        if len(self._until) > _MOST:
            del self._until[next(iter(self._until))]

    def __contains__(self, edge: str) -> bool:
        return edge in self._until and time.monotonic() < self._until[edge]
