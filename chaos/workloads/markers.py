"""Markers that show when one request's text turns up in another's answer.

A marker ends in a checksum of its random part. A model that garbles its own marker therefore
makes no valid one, and nobody has to remember which markers were sent.
"""

import re
from hashlib import blake2s
from random import Random

_MARKER = re.compile(r"zq([0-9a-f]{16})([0-9a-f]{8})")


def new_marker(rng: Random) -> str:
    random_part = f"{rng.getrandbits(64):016x}"
    return f"zq{random_part}{_checksum(random_part)}"


def markers_in(text: str) -> set[str]:
    return {found[0] for found in _MARKER.finditer(text) if _checksum(found[1]) == found[2]}


def _checksum(random_part: str) -> str:
    return blake2s(random_part.encode(), digest_size=4).hexdigest()
