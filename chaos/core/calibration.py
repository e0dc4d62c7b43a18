from msgspec import Struct

# The fewest tokens that a block of vLLM's KV cache holds.
BLOCK_TOKENS = 16
# An answer counts as different when this many of its tokens do. One alone may be an expert that
# rounding routed differently.
DIFFERING_TOKENS = 3


class Calibration(Struct, frozen=True):
    """How answers compared with their scores while the tester sent nothing else. In nats."""

    answers: int
    # The median difference.
    noise: float
    tolerance: float
    # How many of the answers showed it when a block of their prompt was replaced.
    detected: int
