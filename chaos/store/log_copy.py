"""The copy of a server's log in the run folder."""

import os
import re
import shutil
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from chaos.store.masking import stack_frames
from chaos.util.files import PRIVATE
from chaos.util.text import Redactor

LOG_PART_BYTES = 64 * 1024 * 1024
LOG_PARTS = 4
LOG_NAME = re.compile(
    rf"(server|(server|replica|prefill|decode)-\d+|router|locust)\.log(\.[1-{LOG_PARTS - 1}])?"
)
# With less than this free on the disk, logs give way to the journal.
LOW_DISK_BYTES = 256 * 1024 * 1024
_LONGEST_LINE = 1024 * 1024
_PART_ON_A_LOW_DISK = 1024 * 1024


class LogCopy:
    """A process's log without secrets, in a few parts of bounded size."""

    def __init__(
        self,
        path: Path,
        redactor: Redactor,
        part_bytes: int = LOG_PART_BYTES,
        omit_prompts: bool = False,
    ) -> None:
        self.path = path
        self._redactor = redactor
        self._part_bytes = part_bytes
        self._omit_prompts = omit_prompts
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
        if self._omit_prompts:
            frames = stack_frames(data.decode(errors="replace"))
            data = f"{frames}\n".encode() if frames else b""
        if not data:
            return
        # The copy is a convenience. Incidents reach the journal whether or not it can be written.
        with suppress(OSError):
            make_room(self.path.parent)
            with open(self.path, "ab", opener=_privately) as file:
                file.write(self._redactor.data(data))
                is_full = file.tell() >= self._part_bytes
            if is_full:
                self._rotate()

    def _rotate(self) -> None:
        parts = [self.path, *(Path(f"{self.path}.{n}") for n in range(1, LOG_PARTS))]
        for newer, older in reversed(list(pairwise(parts))):
            if newer.exists():
                newer.replace(older)


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE)


def make_room(folder: Path, keep: int = _PART_ON_A_LOW_DISK) -> None:
    """Removes the oldest logs while the disk is low. A current one of up to `keep` bytes stays."""
    with suppress(OSError):
        if shutil.disk_usage(folder).free >= LOW_DISK_BYTES:
            return
        logs = [path for path in folder.iterdir() if LOG_NAME.fullmatch(path.name)]
        rotated = [log for log in logs if log.suffix != ".log"]
        rotated.sort(key=lambda part: part.suffix, reverse=True)
        current = [log for log in logs if log.suffix == ".log" and log.stat().st_size > keep]
        for log in rotated + current:
            if shutil.disk_usage(folder).free < LOW_DISK_BYTES:
                log.unlink()
