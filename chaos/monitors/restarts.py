"""Notices from /metrics alone that someone else has restarted the server."""

from collections.abc import Awaitable, Callable

from chaos.events import SAME_START, ServerSample

# A balancer picks a replica for each scrape. Two would pass for one restart once in a million.
_CONFIRMATIONS = 20


class RestartDetector:
    def __init__(self, sample: Callable[[], Awaitable[ServerSample | None]]) -> None:
        self._sample = sample
        self._last: ServerSample | None = None
        self._has_replicas = False

    def forget(self) -> None:
        """After an outage that is already known."""
        self._last = None

    async def last_seen_before_restart(self, sample: ServerSample) -> float | None:
        """When the old process was last seen, if this sample is from its successor."""
        last, self._last = self._last, sample
        if self._has_replicas or not (last and last.started and sample.started):
            return None
        if abs(sample.started - last.started) < SAME_START:
            return None
        self._has_replicas = sample.started < last.started
        for _ in range(_CONFIRMATIONS):
            again = await self._sample()
            if again and again.started and abs(again.started - sample.started) >= SAME_START:
                self._has_replicas = True
        return None if self._has_replicas else last.at
