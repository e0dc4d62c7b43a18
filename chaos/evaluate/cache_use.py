"""How hard the run pressed on the KV cache, and how much the server speculated."""

from msgspec import Struct

from chaos.state.history import History


class CacheUse(Struct):
    # The share in use of the fullest engine's cache.
    peak: float
    preemptions: int


class Speculation(Struct):
    draft_tokens: int
    accepted_tokens: int


def cache_use_of(histories: list[History]) -> CacheUse | None:
    peaks = [one.cache.peak for one in histories if one.cache.peak is not None]
    return CacheUse(max(peaks), sum(one.cache.preemptions for one in histories)) if peaks else None


def speculation_of(histories: list[History]) -> Speculation | None:
    if cache_use_of(histories) is None:
        return None
    return Speculation(
        sum(one.cache.risen["draft_tokens"] for one in histories),
        sum(one.cache.risen["accepted_tokens"] for one in histories),
    )
