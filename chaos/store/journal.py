"""The journal: every event of a run, in SQLite."""

import sqlite3
import time
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from chaos.events import Event, ProbeSample, ResourceSample, ServerSample, Tally
from chaos.events.base import EVENTS, OF_A_PLUGIN, UnknownEvent, stored_name
from chaos.scenario import from_plain, to_plain
from chaos.store.log_copy import make_room
from chaos.store.masking import EventMask
from chaos.store.migration import upgrade_event, upgrade_row
from chaos.store.read_only import count_file, open_to_read
from chaos.util.errors import UsageError
from chaos.util.files import PRIVATE
from chaos.util.text import Redactor

FORMAT = 2
# A longer body is stored as a zlib blob. Those of a sound run are nearly all shorter.
_LONGEST_PLAIN = 2000
# Bytes of events that may wait in memory for room on the disk.
MAX_WAITING = 8_000_000
# The longest that events which tell of nothing wrong stay in the -wal file alone.
_CHECKPOINT_INTERVAL = 10.0
_BUSY_MILLISECONDS = 5000
# Fields with a fixed vocabulary, which a key that happens to be such a word must not spoil.
_OUR_OWN_WORDS = frozenset(
    {"event", "kind", "ending", "source", "excuses", "counts", "state", "drop"}
    | {"severity", "covered_by"}
)


class Journal:
    def __init__(self, path: Path, redactor: Redactor, omit_prompts: bool = False) -> None:
        # Why some events are not stored, if so.
        self.failure: str | None = None
        self._waiting: deque[tuple[float, str, str | bytes]] = deque()
        self._waiting_bytes = 0
        self._has_dropped = False
        self._redactor = redactor
        self._mask = EventMask() if omit_prompts else None
        self._folder = path.parent
        self._count_file = count_file(path)
        self._checkpoint_due = 0.0
        try:
            self._count_file.touch(PRIVATE)
            self._database = sqlite3.connect(path, isolation_level=None)
            self._database.executescript(
                f"""
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA journal_size_limit = 8000000;
                PRAGMA cache_size = -128;
                CREATE TABLE IF NOT EXISTS events
                    (at REAL NOT NULL, kind TEXT NOT NULL, body NOT NULL);
                PRAGMA user_version = {FORMAT};
                """
            )
        except (sqlite3.Error, OSError) as error:
            raise UsageError(f"Can't write {path}: {error}.") from None
        self._checkpoint()

    def append(self, event: Event) -> Event:
        """Returns the event as a reader of the journal will see it, with secrets removed."""
        body = _encoded(event, self._redactor, self._mask)
        # First, since a plugin's event that cannot be read back must not spoil the journal.
        stored = _decoder(type(event)).decode(body)
        packed = zlib.compress(body) if len(body) > _LONGEST_PLAIN else body.decode()
        if self._waiting_bytes < MAX_WAITING:
            self._waiting.append((event.at, stored_name(type(event)), packed))
            self._waiting_bytes += len(packed)
        else:
            self._has_dropped = True
        if self._catch_up():
            make_room(self._folder, keep=0)
        self.failure = self._catch_up() or (self.failure if self._has_dropped else None)
        if not _is_routine(event) or time.monotonic() >= self._checkpoint_due:
            self._checkpoint(is_routine=_is_routine(event))
        return stored

    def reopen(self) -> None:
        """Takes back the end of a run that goes on."""
        with suppress(sqlite3.Error):
            self._database.execute("DELETE FROM events WHERE kind = 'RunEnded'")
        self._checkpoint()

    def close(self) -> None:
        self._catch_up()
        self._database.close()

    def _checkpoint(self, is_routine: bool = False) -> None:
        """Moves the events into the main file, since a copy or a crash can lose the -wal file.

        A reader can hold that up. The count then lets `--resume` see what a lost file took along.
        """
        database = self._database
        with suppress(sqlite3.Error, OSError):
            database.execute("PRAGMA busy_timeout = 0")
            try:
                is_held_up = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            except sqlite3.Error:
                is_held_up = True
            database.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
            self._checkpoint_due = 0 if is_held_up else time.monotonic() + _CHECKPOINT_INTERVAL
            if not is_routine:
                (count,) = database.execute("SELECT max(rowid) FROM events").fetchone()
                # In place and of one length, so that it is never seen empty.
                with self._count_file.open("r+") as file:
                    file.write(f"{count or 0:020}\n")

    def _catch_up(self) -> str | None:
        """Why some events still wait, if so."""
        try:
            while self._waiting:
                self._database.execute("INSERT INTO events VALUES (?, ?, ?)", self._waiting[0])
                self._waiting_bytes -= len(self._waiting.popleft()[2])
        except sqlite3.Error as error:
            return str(error)
        return None


def _is_routine(event: Event) -> bool:
    if isinstance(event, Tally):
        return not event.troubles and all(one.outcome != "failed" for one in event.counts)
    if isinstance(event, ProbeSample):
        return not event.unplanned
    return isinstance(event, ServerSample | ResourceSample)


def read_journal(path: Path) -> Iterator[Event]:
    try:
        with open_to_read(path) as database:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise UsageError(
                    f"{path} has format {found}, and this release reads up to {FORMAT}. "
                    "Upgrade vllm-chaos."
                )
            for name, body in database.execute("SELECT kind, body FROM events ORDER BY rowid"):
                text = zlib.decompress(body) if isinstance(body, bytes) else body
                yield upgrade_event(_decoded(*upgrade_row(name, text)))
    except (sqlite3.Error, msgspec.DecodeError, zlib.error, TypeError) as error:
        raise UsageError(f"{path} is not a readable journal: {error}.") from None


def redacted(event: Event, redactor: Redactor) -> Event:
    """As a journal would give it back, for a run that keeps none."""
    return _decoder(type(event)).decode(_encoded(event, redactor))


@cache
def _decoder(kind: type[Event]) -> "msgspec.json.Decoder[Event]":
    return msgspec.json.Decoder(kind, dec_hook=from_plain)


def _decoded(name: str, body: str | bytes) -> Event:
    try:
        if kind := EVENTS.get(name):
            return _decoder(kind).decode(body)
        if not name.startswith(OF_A_PLUGIN):
            raise msgspec.ValidationError("there is no such event")
        return msgspec.convert(msgspec.json.decode(body) | {"event": "UnknownEvent"}, UnknownEvent)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"{name}: {error}") from None


def _encoded(event: Event, redactor: Redactor, mask: EventMask | None = None) -> bytes:
    plain = msgspec.to_builtins(mask.apply(event) if mask else event, enc_hook=to_plain)
    return msgspec.json.encode(redactor.values(plain, keep=_OUR_OWN_WORDS))
