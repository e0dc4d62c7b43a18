"""What `--resume` takes over from the run in a folder."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from chaos.checks.court import Court
from chaos.config.resumed import Earlier
from chaos.events import LoadStarted, RunEnded, RunStarted
from chaos.run.journal import read_journal


@dataclass
class Past:
    """A run's journal, judged up to where it broke off."""

    court: Court = field(default_factory=Court)
    # Kept from the court, since the run may not be over after all.
    ends: list[RunEnded] = field(default_factory=list)

    @property
    def has_begun(self) -> bool:
        return self.court.judges[0].history.started is not None

    @property
    def is_over(self) -> bool:
        """It came to its own end, as opposed to being stopped or killed."""
        is_final = [end.ending in ("completed", "gave-up") for end in self.ends]
        return len(is_final) == len(self.court.judges) and all(is_final)


def earlier_run(out: str) -> Earlier | None:
    """From the start of the journal alone. None if no run has begun there."""
    journal = Path(out, "journal.sqlite")
    starts: list[RunStarted] = []
    for event in read_journal(journal) if _has_events(journal) else ():
        if isinstance(event, RunStarted):
            starts.append(event)
        elif isinstance(event, LoadStarted):
            return Earlier(starts, event)
    return Earlier(starts, None) if starts else None


def read_past(journal: Path) -> Past:
    past = Past()
    for event in read_journal(journal) if _has_events(journal) else ():
        if isinstance(event, RunEnded):
            past.ends.append(event)
        else:
            past.court.observe(event)
    return past


def _has_events(journal: Path) -> bool:
    """False for a run that was killed before its first. The reader names a damaged file."""
    if not journal.is_file():
        return False
    uri = f"{journal.resolve().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        return database.execute("SELECT 1 FROM sqlite_master").fetchone() is not None
    return True
