"""The terminal: outliving it, and keeping secrets and CI commands out of it."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, TextIO

from chaos.util.text import Redactor, printable, without_ci_commands


class _Forgiving:
    """A stream that turns into /dev/null at its first failed write."""

    redactor = Redactor()

    def __init__(self, stream: TextIO | None) -> None:
        # Python has None for a stream that was closed from the start.
        self._stream = stream or Path(os.devnull).open("w")  # noqa: SIM115

    def write(self, text: str) -> int:
        try:
            self._stream.write(without_ci_commands(self.redactor.text(text)))
            self._stream.flush()
        except UnicodeEncodeError:
            self.write(text.encode("ascii", "backslashreplace").decode())
        except OSError:
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, self._stream.fileno())
            os.close(null)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def survive_hangup() -> None:
    """Go on when the terminal closes, or whatever reads our output does."""
    # A handler, since children would inherit SIG_IGN.
    signal.signal(signal.SIGHUP, lambda *_: None)
    sys.stdout, sys.stderr = _Forgiving(sys.stdout), _Forgiving(sys.stderr)


def hide_secrets(redactor: Redactor) -> None:
    """From all that this process prints after `survive_hangup`, tracebacks included."""
    _Forgiving.redactor = redactor


def say(line: str) -> None:
    print(time.strftime("%H:%M:%S"), printable(line), flush=True)
