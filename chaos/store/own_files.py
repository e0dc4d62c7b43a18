"""Tells our files from other people's, in a folder that holds no journal.

In a run folder, whatever has the name of a run's file is ours. Elsewhere a file is ours only while
it is byte for byte what a record in its folder says that we wrote.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from chaos.util.errors import UsageError
from chaos.util.files import write_whole

RECORD = ".vllm-chaos-files.json"


def require_ours(folder: Path, names: Iterable[str]) -> None:
    """Raises UsageError if writing these would change a file that we did not create."""
    written = _written(folder)
    for name in sorted(names):
        path = folder / name
        if path.is_symlink() or (path.exists() and written.get(name) != _digest(path)):
            raise _in_the_way(path)


def note_ours(folder: Path, names: Iterable[str]) -> None:
    digests = _written(folder) | {name: _digest(folder / name) for name in names}
    write_whole(folder / RECORD, msgspec.json.encode(digests).decode())


def _written(folder: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=dict[str, str])
    except FileNotFoundError:
        return {}
    except (msgspec.DecodeError, UnicodeError):
        raise _in_the_way(folder / RECORD) from None


def _digest(path: Path) -> str:
    if path.is_file():
        with suppress(PermissionError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return "not read"


def _in_the_way(path: Path) -> UsageError:
    return UsageError(
        f"{path} is not a file that vllm-chaos wrote, and it would be overwritten. "
        "Move it, or choose another --out."
    )
