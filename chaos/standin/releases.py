"""Which adapter serves which release of vLLM."""

from __future__ import annotations

import re

# Each release that the stand-in has been run with, and its module in `adapter`.
ADAPTERS = {"0.10.2": "v0_10", "0.33.0": "v0_33", "0.34.0": "v0_34", "0.35.0": "worker"}
NEWEST = "0.35.0"
_FIRST_WITH_PLATFORM_PLUGINS = (0, 7)


def nearest(version: str) -> str:
    """A key of ADAPTERS. A build with no usable version is taken to be recent."""
    series = _series(version)
    if series is None or series[0] > 0:
        return NEWEST
    return min(reversed(ADAPTERS), key=lambda known: abs(int(known.split(".")[1]) - series[1]))


def is_known(version: str) -> bool:
    return version.partition("+")[0] in ADAPTERS


def takes_plugins(version: str) -> bool:
    series = _series(version)
    return series is None or series >= _FIRST_WITH_PLATFORM_PLUGINS


def _series(version: str) -> tuple[int, int] | None:
    found = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", version)
    # A build from a clone without tags calls itself 0.1.dev.
    if found is None or version.startswith(("0.0.", "0.1.dev")):
        return None
    return int(found[1]), int(found[2])
