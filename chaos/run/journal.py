"""The journal: every event of a run, in SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Union

import msgspec

from chaos.errors import UsageError
from chaos.events import Event, event_types
from chaos.scenario import from_plain, to_plain
from chaos.text import Redactor

FORMAT = 1
# Fields with a fixed vocabulary, which a key that happens to be such a word must not spoil.
_OUR_OWN_WORDS = frozenset(
    {"event", "kind", "ending", "severity", "source", "excuses", "counts", "state", "drop"}
)

_AnyEvent: Any = Union[tuple(event_types())]  # noqa: UP007
_decoder = msgspec.json.Decoder(_AnyEvent, dec_hook=from_plain)


class Journal:
    def __init__(self, path: Path, redactor: Redactor) -> None:
        # Why events are no longer being stored, if so.
        self.failure: str | None = None
        self._redactor = redactor
        self._database = sqlite3.connect(path, isolation_level=None)
        self._database.executescript(
            f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA user_version = {FORMAT};
            CREATE TABLE events (at REAL NOT NULL, kind TEXT NOT NULL, body TEXT NOT NULL);
            """
        )

    def append(self, event: Event) -> Event:
        """Returns the event as a reader of the journal will see it, with secrets removed."""
        plain = msgspec.to_builtins(event, enc_hook=to_plain)
        body = msgspec.json.encode(self._redactor.values(plain, keep=_OUR_OWN_WORDS)).decode()
        try:
            row = (event.at, type(event).__name__, body)
            self._database.execute("INSERT INTO events VALUES (?, ?, ?)", row)
        except sqlite3.Error as error:
            self.failure = str(error)
        stored: Event = _decoder.decode(body)
        return stored

    def close(self) -> None:
        self._database.close()


def read_journal(path: Path) -> Iterator[Event]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise UsageError(
                    f"{path} has format {found}, and this release reads up to {FORMAT}. "
                    "Upgrade vllm-chaos."
                )
            for (body,) in database.execute("SELECT body FROM events ORDER BY rowid"):
                yield _decoder.decode(body)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not a readable journal: {error}.") from None
