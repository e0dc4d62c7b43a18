"""Opens a journal without writing to its folder, which may be read-only or someone else's."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

# SQLite's sizes, in bytes, for its default page.
_WAL_HEADER, _WAL_FRAME = 32, 24 + 4096


def open_to_read(journal: Path) -> "closing[sqlite3.Connection]":
    """Even in `mode=ro`, SQLite makes a -wal and a -shm file, and fails where it cannot."""
    journal = journal.resolve()
    uri = f"{journal.as_uri()}?mode=ro"
    if Path(f"{journal}-wal").exists() and _size(f"{journal}-shm"):
        return closing(sqlite3.connect(uri, uri=True))
    if not _size(f"{journal}-wal"):
        # Its writer closed it. A resume that begins meanwhile only adds events.
        return closing(sqlite3.connect(f"{uri}&immutable=1", uri=True))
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


def count_file(journal: Path) -> Path:
    """It says how many events the journal had after the last that was not routine."""
    return journal.with_name(f"{journal.name}-count")


def has_lost_events(journal: Path) -> bool:
    """Whether some that matter may have gone with a -wal file that is missing or cut short."""
    events, last = 0, None
    if has_events(journal):
        with open_to_read(journal) as database:
            newest = "SELECT rowid, kind FROM events ORDER BY rowid DESC LIMIT 1"
            events, last = database.execute(newest).fetchone() or (0, None)
    with suppress(OSError, ValueError):
        return events < int(count_file(journal).read_bytes() or 0)
    # Format 1 has no count, and a copy may lack it.
    if not _size(journal) or (last == "RunEnded" and journal.with_name("verdict.json").exists()):
        return False
    frames, rest = divmod(_size(f"{journal}-wal") - _WAL_HEADER, _WAL_FRAME)
    return frames < 1 or rest > 0


def _size(file: str | Path) -> int:
    try:
        return Path(file).stat().st_size
    except OSError:
        return 0
