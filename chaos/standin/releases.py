"""The releases of vLLM that the stand-in has been run with, and what their versions tell."""

from __future__ import annotations

import re

TRIED = ("0.10.2", "0.19.1", "0.25.1", "0.28.0", "0.29.0", "0.33.0", "0.34.0", "0.35.0", "0.36.0")
NEWEST = TRIED[-1]


def is_known(version: str) -> bool:
    return version.partition("+")[0] in TRIED


def takes_plugins(version: str) -> bool:
    return _is_at_least(version, (0, 7))


def fits_context_to_cache(version: str) -> bool:
    """Whether it is known to have `--max-model-len auto`."""
    return _is_at_least(version, (0, 19))


def can_refuse_media(version: str) -> bool:
    """Whether it is known to have `--language-model-only`."""
    return _is_at_least(version, (0, 19))


def _is_at_least(version: str, series: tuple[int, int]) -> bool:
    """A build with no usable version is taken to be recent."""
    found = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", version)
    # A build from a clone without tags calls itself 0.1.dev.
    if found is None or version.startswith(("0.0.", "0.1.dev")):
        return True
    return (int(found[1]), int(found[2])) >= series
