"""The error that users see as one message and exit status 2."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

# What one of our own processes can run out of.
Shortage = Literal["files", "ports"]


class UsageError(Exception):
    """Bad usage, or a target that never came up. The message names the cause."""


class StoppedError(Exception):
    """A command of several runs must end early, as after a signal. It still gives its answer."""


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """The likely fix for a name that is not among `known`, as a sentence."""
    names = sorted(known)
    close = get_close_matches(wrong.lower(), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."


def first_error(group: ExceptionGroup[Exception]) -> Exception:
    """However many task groups it has passed through."""
    error: Exception = group
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
