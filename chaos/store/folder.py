"""The run folder."""

import fcntl
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from chaos.evaluate.verdict import Verdict
from chaos.store.log_copy import LOG_NAME
from chaos.store.migration import upgrade_verdict
from chaos.store.own_files import note_ours, require_ours
from chaos.util.errors import UsageError
from chaos.util.files import PRIVATE
from chaos.util.text import read_text

JOURNAL, VERDICT = "journal.sqlite", "verdict.json"
LARGEST_VERDICT = 64 * 1024 * 1024
REPORTS = ("junit.xml", "summary.md", "report.html")
# Every name that a run may write or remove.
_NAMES = re.compile(
    rf"journal\.sqlite(-\w+)?|\.?verdict\.json|bundles|stacks-\d+\.txt|{LOG_NAME.pattern}|"
    + "|".join(map(re.escape, REPORTS))
)
_VERDICT_ROOM = 1024 * 1024
# `is_running` holds the lock for an instant.
_LOCK_TRIES = 5


class RunFolder:
    """Locked until `unlock`."""

    def __init__(self, out: str | None, may_exist: bool = False, logs: Iterable[str] = ()) -> None:
        """`logs` are the files that the run will follow."""
        for log in logs if out else ():
            _require_apart(Path(log), Path(out or ""))
        try:
            self.path = Path(out) if out else new_folder()
            self._is_new = not (out and self.path.exists())
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self.journal = self.path / JOURNAL
            self.verdict = self.path / VERDICT
            self._draft = self.path / ".verdict.json"
            self._lock = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise _unusable(error) from None
        try:
            self._claim(may_exist)
        except BaseException:
            # Not `unlock`: the draft may be that of the run which holds the folder.
            os.close(self._lock)
            raise

    def _claim(self, may_exist: bool) -> None:
        if not lock(self._lock):
            raise UsageError(f"A soak is running in {self.path}. Choose another --out.")
        if self.journal.exists() and not may_exist:
            raise UsageError(
                f"{self.path} already holds a run. Choose another --out, or pass --resume."
            )
        try:
            if not self.journal.exists():
                require_ours(self.path, self._names())
        except OSError as error:
            raise _unusable(error) from None
        try:
            if not self.journal.exists():
                self.journal.touch(PRIVATE)
            self._draft.touch(PRIVATE)
            # Claims the room now, so that a disk that fills up cannot cost us the verdict.
            self._draft.write_bytes(bytes(_VERDICT_ROOM))
        except OSError as error:
            with suppress(OSError):
                self._draft.unlink()
                # Or the folder would pass for one that holds a run.
                if not self.journal.stat().st_size:
                    self.journal.unlink()
            raise _unusable(error) from None

    def _names(self) -> list[str]:
        return [path.name for path in self.path.iterdir() if _NAMES.fullmatch(path.name)]

    def unlock(self) -> None:
        self._draft.unlink(missing_ok=True)
        os.close(self._lock)

    def server_log(self, replica: int, name: str = "") -> Path:
        """`name` is that of a part of a fleet."""
        if name:
            return self.path / f"{name}.log"
        return self.path / (f"server-{replica + 1}.log" if replica else "server.log")

    def withdraw_verdict(self) -> None:
        """Nobody must take that of a stopped run for the final one."""
        for name in (self.verdict.name, *REPORTS):
            (self.path / name).unlink(missing_ok=True)

    def write_verdict(self, verdict: Verdict) -> None:
        content = encode_verdict(verdict)
        try:
            self._fill_draft(content)
        except OSError:
            # It outgrew its room on a full disk. The journal has the evidence too.
            bare = [msgspec.structs.replace(one, evidence=[]) for one in verdict.findings]
            self._fill_draft(encode_verdict(msgspec.structs.replace(verdict, findings=bare)))
        self._draft.replace(self.verdict)

    def _fill_draft(self, content: bytes) -> None:
        self._draft.touch(PRIVATE)  # A cleaner of old files may have taken it.
        with self._draft.open("r+b") as file:
            file.write(content)
            file.truncate()

    def discard(self) -> None:
        """For a run that never began: the same --out can be used again. Logs stay."""
        self.withdraw_verdict()
        for path in (self._draft, *self.path.glob(f"{self.journal.name}*")):
            if _NAMES.fullmatch(path.name):
                path.unlink(missing_ok=True)
        with suppress(OSError):
            if left := self._names():
                note_ours(self.path, left)
            elif self._is_new:
                self.path.rmdir()


def _require_apart(log: Path, folder: Path) -> None:
    """A log that is its own copy would grow until the disk is full."""
    real = Path(os.path.realpath(log))
    if real.parent == Path(os.path.realpath(folder)) and _NAMES.fullmatch(real.name):
        raise UsageError(
            f"--server-log {log} is a file that the run in {folder} would write. "
            "Choose another --out."
        )


def is_running(folder: Path) -> bool:
    """Whether a controller holds it. The lock dies with its process."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return False  # A run that never began removes its folder.
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass  # The file system has no locks.
    finally:
        os.close(descriptor)
    return False


def lock(descriptor: int) -> bool:
    """Of a folder, until it is closed. False if another process holds it."""
    for _ in range(_LOCK_TRIES):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
            continue
        except OSError:
            pass  # The file system has no locks.
        return True
    return False


def encode_verdict(verdict: Verdict) -> bytes:
    return msgspec.json.format(msgspec.json.encode(verdict)) + b"\n"


def read_verdict(path: Path) -> Verdict | None:
    """None if it is missing or damaged."""
    try:
        return upgrade_verdict(msgspec.json.decode(read_text(path, LARGEST_VERDICT), type=Verdict))
    except (OSError, msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _unusable(error: OSError) -> UsageError:
    return UsageError(f"Can't use {error.filename or 'the folder'} for the run: {error.strerror}.")


def new_folder(prefix: str = "") -> Path:
    name = prefix + time.strftime("%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            path.mkdir(0o700)
            break
    return path
