"""Limits of the operating system that a load test runs into."""

import resource
from contextlib import suppress

# macOS reports no hard limit, yet refuses anything above this.
_MOST_ON_MACOS = 10_240


def raise_open_file_limit() -> int:
    """Returns the limit that then holds."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, _MOST_ON_MACOS):
        with suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft
