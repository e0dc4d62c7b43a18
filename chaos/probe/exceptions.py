"""Exceptions by name."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial

from .terms import MARK


def exception_maker(names: Sequence[str], message: str) -> Callable[[], BaseException]:
    """For the first of the names that this process has loaded. An order imports nothing.

    A maker, since an exception that the probe kept would keep the frames it passed through.
    """
    for name in names:
        module, _, attribute = name.rpartition(".")
        kind = getattr(sys.modules.get(module or "builtins"), attribute, None)
        if isinstance(kind, type) and issubclass(kind, BaseException):
            make = partial(kind, f"{message} ({MARK})" if message else MARK)
            try:
                make()
            except Exception:
                raise TypeError(f"{name} can't be made from a message alone.") from None
            return make
    raise LookupError(f"The server has loaded no exception named {names[0]}.")
