"""The conductor's clock."""

import time

_EPOCH_AT_MONOTONIC_ZERO = time.time() - time.monotonic()


def now() -> float:
    """Unix time that never steps, whatever happens to the system's clock."""
    return _EPOCH_AT_MONOTONIC_ZERO + time.monotonic()
