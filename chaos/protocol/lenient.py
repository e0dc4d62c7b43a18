"""Slow, forgiving JSON, for input that typed decoding refused."""

import json
import math
from itertools import accumulate
from typing import Any, NamedTuple

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


class Loaded(NamedTuple):
    value: Any
    had_constants: bool  # NaN or Infinity, which JSON does not have


def load(data: bytes) -> Loaded:
    """Parse `data`, with null for each number that is not finite. Raises ValueError."""
    constants: set[str] = set()
    try:
        value = json.loads(data.decode(), parse_constant=constants.add, parse_float=_finite)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return Loaded(value, bool(constants))


def _finite(literal: str) -> float | None:
    number = float(literal)
    return number if math.isfinite(number) else None


def dump(value: Any) -> bytes:
    """JSON that msgspec accepts: lone surrogates become question marks."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def deeper_than(data: bytes, depth: int) -> bool:
    if data.count(b"[") + data.count(b"{") <= depth:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    return any(map(depth.__lt__, accumulate(map(_STEP.__getitem__, brackets))))
