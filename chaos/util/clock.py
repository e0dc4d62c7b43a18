"""The controller's clock."""

import time

# What is polled throughout a run is polled at multiples of this, so that polls share a wake-up.
TICK = 0.25
_epoch_at_monotonic_zero = time.time() - time.monotonic()


def now() -> float:
    """Unix time that never steps, whatever happens to the system's clock."""
    return _epoch_at_monotonic_zero + time.monotonic()


def not_before(at: float) -> None:
    """For a run that is resumed on a host whose clock is behind."""
    global _epoch_at_monotonic_zero
    _epoch_at_monotonic_zero += max(0.0, at - now())


def until_tick(interval: float) -> float:
    """The time to a multiple of `interval`, which all processes of a host reach together."""
    return interval - time.monotonic() % interval
