"""Keeps a process's memory flat for days.

Python puts off collecting old cycles until they are a quarter of all old objects, and glibc keeps
the pages that a peak once needed. Left alone, both creep upwards for hours.
"""

import ctypes
import gc

INTERVAL = 30.0
# Only glibc has it.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def tidy() -> None:
    """It takes a few milliseconds, if `gc.freeze` has set the modules aside."""
    gc.collect()
    if _malloc_trim:
        _malloc_trim(0)
