"""The run folder."""

import fcntl
import os
import time
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path

import msgspec

from chaos.checks.verdict import Verdict
from chaos.errors import UsageError
from chaos.text import Redactor

LOG_PART_BYTES = 64 * 1024 * 1024
LOG_PARTS = 4
_LONGEST_LINE = 1024 * 1024
_VERDICT_ROOM = 1024 * 1024


class RunFolder:
    def __init__(self, out: str | None) -> None:
        try:
            self.path = Path(out) if out else _new_folder()
            self.path.mkdir(parents=True, exist_ok=True)
            self.journal = self.path / "journal.sqlite"
            self.journal.touch(exist_ok=False)
            self._lock = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            # Claims the room now, so that a disk that fills up cannot cost us the verdict.
            self._draft = self.path / ".verdict.json"
            self._draft.write_bytes(bytes(_VERDICT_ROOM))
        except OSError as error:
            if isinstance(error, FileExistsError) and self.path.is_dir():
                raise UsageError(
                    f"{self.path} already holds a run. Choose another --out."
                ) from None
            raise UsageError(f"Can't use {error.filename} for the run: {error.strerror}.") from None

    def unlock(self) -> None:
        os.close(self._lock)

    def write_verdict(self, verdict: Verdict) -> None:
        with self._draft.open("r+b") as file:
            file.write(msgspec.json.format(msgspec.json.encode(verdict)) + b"\n")
            file.truncate()
        self._draft.replace(self.path / "verdict.json")

    def discard(self) -> None:
        """For a run that never began: the same --out can be used again. Logs stay."""
        self.journal.unlink()
        self._draft.unlink()
        with suppress(OSError):
            if not (log := self.path / "locust.log").stat().st_size:
                log.unlink()
        with suppress(OSError):
            self.path.rmdir()


def is_running(folder: Path) -> bool:
    """Whether a conductor holds it. The lock dies with its process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _new_folder() -> Path:
    name = time.strftime("%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


class LogCopy:
    """The server's log without secrets, in a few parts of bounded size."""

    def __init__(self, path: Path, redactor: Redactor, part_bytes: int = LOG_PART_BYTES) -> None:
        self.path = path
        self._redactor = redactor
        self._part_bytes = part_bytes
        self._unfinished_line = b""

    def write(self, data: bytes) -> None:
        # Whole lines only, or a secret could slip through in two halves.
        data = self._unfinished_line + data
        cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        cut = len(data) if len(data) - cut > _LONGEST_LINE else cut
        self._unfinished_line = data[cut:]
        self._append(data[:cut])

    def close(self) -> None:
        self._append(self._unfinished_line)

    def _append(self, data: bytes) -> None:
        if not data:
            return
        # The copy is a convenience. Incidents reach the journal whether or not it can be written.
        with suppress(OSError):
            with self.path.open("ab") as file:
                file.write(self._redactor.data(data))
                is_full = file.tell() >= self._part_bytes
            if is_full:
                self._rotate()

    def _rotate(self) -> None:
        parts = [self.path, *(Path(f"{self.path}.{n}") for n in range(1, LOG_PARTS))]
        for newer, older in reversed(list(pairwise(parts))):
            if newer.exists():
                newer.replace(older)
