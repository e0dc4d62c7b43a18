"""Markers that show when one request's text turns up in another's answer.

A marker ends in a checksum of its random part. A model that garbles its own marker therefore
makes no valid one, and nobody has to remember which markers were sent.

Digits and letters take turns, so that a tokenizer meets no new word in it. Each would go into the
server's word caches, whose slow filling looks like a leak.
"""

import re
from hashlib import blake2s
from random import Random
from string import ascii_lowercase, digits

_PAIRS = [digit + letter for digit in digits for letter in ascii_lowercase]
_HALF = 6
_MARKER = re.compile("zq" + f"((?:[0-9][a-z]){{{_HALF}}})" * 2)


def new_marker(rng: Random) -> str:
    random_part = _spelled(rng.randbytes(_HALF))
    return f"zq{random_part}{_checksum(random_part)}"


def markers_in(text: str) -> set[str]:
    return {found[0] for found in _MARKER.finditer(text) if _checksum(found[1]) == found[2]}


def _checksum(random_part: str) -> str:
    return _spelled(blake2s(random_part.encode(), digest_size=_HALF).digest())


def _spelled(data: bytes) -> str:
    return "".join(_PAIRS[byte] for byte in data)
