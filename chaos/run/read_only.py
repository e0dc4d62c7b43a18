"""Opens a journal without writing to its folder, which may be read-only or someone else's."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path


def open_to_read(journal: Path) -> "closing[sqlite3.Connection]":
    """Even in `mode=ro`, SQLite makes a -wal and a -shm file, and fails where it cannot."""
    journal = journal.resolve()
    uri = f"{journal.as_uri()}?mode=ro"
    if not _size(f"{journal}-wal"):
        # Its writer closed it. A resume that begins meanwhile writes to a new -wal file first.
        return closing(sqlite3.connect(f"{uri}&immutable=1", uri=True))
    if _size(f"{journal}-shm"):
        return closing(sqlite3.connect(uri, uri=True))
    # A copy that lacks the -shm file, so it has no writer. This keeps that index in memory.
    database = sqlite3.connect(f"{uri}&vfs=unix-none", uri=True)
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    return closing(database)


def has_events(journal: Path) -> bool:
    """False for a run that was killed before its first. The reader names a damaged file."""
    if not journal.is_file():
        return False
    with suppress(sqlite3.Error), open_to_read(journal) as database:
        return database.execute("SELECT 1 FROM sqlite_master").fetchone() is not None
    return True


def _size(file: str) -> int:
    try:
        return Path(file).stat().st_size
    except OSError:
        return 0
