"""How hard the run pressed on the KV cache."""

from msgspec import Struct

from chaos.events import Event, ServerSample
from chaos.state.history import History


class CacheUse(Struct):
    # The share in use of the fullest engine's cache, in the samples that the journal keeps.
    peak: float
    preemptions: int


class CacheUseMeter:
    def __init__(self, history: History) -> None:
        self._history = history
        self._peak: float | None = None
        self._preemptions = 0.0
        # The counter's highest value in this lifetime. Behind a balancer it goes up and down.
        self._counted: float | None = None
        self._lifetime = history.lifetime

    def observe(self, event: Event) -> None:
        if not isinstance(event, ServerSample) or event.fullest_kv is None:
            return
        self._peak = max(self._peak or 0.0, event.fullest_kv)
        count = event.preemptions or 0.0
        if self._counted is None:
            self._counted = count
        elif self._lifetime != self._history.lifetime and count < self._counted:
            self._counted = 0.0
        self._lifetime = self._history.lifetime
        self._preemptions += max(0.0, count - self._counted)
        self._counted = max(self._counted, count)

    def read(self) -> CacheUse | None:
        return None if self._peak is None else CacheUse(self._peak, round(self._preemptions))


def combined(parts: list[CacheUse | None]) -> CacheUse | None:
    known = [part for part in parts if part]
    if not known:
        return None
    return CacheUse(max(part.peak for part in known), sum(part.preemptions for part in known))
