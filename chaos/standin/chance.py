"""Randomness that is a function of its inputs."""

from __future__ import annotations

_WORD = (1 << 64) - 1


def scramble(number: int, salt: int = 0) -> int:
    """64 well-mixed bits (the SplitMix64 finaliser)."""
    bits = (number + (salt + 1) * 0x9E3779B97F4A7C15) & _WORD
    bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & _WORD
    bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & _WORD
    return bits ^ bits >> 31


def fraction(bits: int) -> float:
    """Scrambled bits as a number in [0, 1)."""
    return (bits >> 11) / (1 << 53)
