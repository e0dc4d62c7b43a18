"""What `--resume` takes over from the run in a folder."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from chaos.config.resumed import Earlier
from chaos.evaluate.evaluator import Evaluator
from chaos.events import LoadStarted, OutageSignal, RunEnded, RunStarted, ServerUp
from chaos.monitors.run_state import RunState
from chaos.report.meters import Meters, RunMeters
from chaos.state.history import History
from chaos.store.folder import JOURNAL, is_running, read_verdict
from chaos.store.journal import read_journal
from chaos.store.read_only import has_events, has_lost_events
from chaos.util.errors import UsageError


@dataclass
class Past:
    """A run's journal, judged up to where it broke off."""

    evaluator: Evaluator = field(default_factory=Evaluator)
    # By replica.
    states: defaultdict[int, RunState] = field(default_factory=lambda: defaultdict(RunState))
    meters: RunMeters = field(default_factory=lambda: defaultdict(Meters))
    # Kept from the evaluator, since the run may not be over after all.
    ends: list[RunEnded] = field(default_factory=list)
    # The replicas that went down by no fault of ours, and were not seen to serve again.
    down: set[int] = field(default_factory=set)

    @property
    def has_begun(self) -> bool:
        return self.evaluator.replicas[0].history.has_started

    @property
    def is_over(self) -> bool:
        return len(self.ends) == len(self.evaluator.replicas) and all(
            is_final(end, self.evaluator.replica(end.replica).history) for end in self.ends
        )

    @property
    def lost_replicas(self) -> set[int]:
        """Those that are down, if there are others to go on with."""
        return self.down if len(self.down) < len(self.evaluator.replicas) else set()


def is_final(end: RunEnded, history: History) -> bool:
    """Whether the run came to its own end, as opposed to being stopped or killed."""
    if end.ending == "stopped" and history.outage:
        # Its time was up, and the server could not be reached.
        return end.load_seconds >= (history.scenario.duration or inf)
    return end.ending in ("completed", "gave-up")


def earlier_run(out: str) -> Earlier | None:
    """From the start of the journal alone. None if no run has begun there."""
    journal = Path(out, JOURNAL)
    if not is_running(journal.parent):
        _require_every_event(journal)
    starts: list[RunStarted] = []
    for event in read_journal(journal) if has_events(journal) else ():
        if isinstance(event, RunStarted):
            starts.append(event)
        elif isinstance(event, LoadStarted):
            return Earlier(starts, event)
    return Earlier(starts, None) if starts else None


def _require_every_event(journal: Path) -> None:
    try:
        if has_lost_events(journal):
            raise UsageError(
                f"{journal} lacks its newest events, since {journal.name}-wal is missing or cut "
                "short. Resuming could forget failures. Restore that file, or choose another --out."
            )
    except sqlite3.Error as error:
        raise UsageError(f"{journal} is not a readable journal: {error}.") from None


def read_past(journal: Path) -> Past:
    past = Past()
    for event in read_journal(journal) if has_events(journal) else ():
        past.states[event.replica].observe(event)
        if isinstance(event, RunEnded):
            past.ends.append(event)
        else:
            for told in past.evaluator.observe(event):
                past.meters[event.replica].observe(told)
        if isinstance(event, OutageSignal):
            outage = past.evaluator.replica(event.replica).history.outage
            if outage and not outage.injected_by:
                past.down.add(event.replica)
        elif isinstance(event, ServerUp):
            past.down.discard(event.replica)
    return past


def require_whole(past: Past, verdict: Path) -> None:
    """A journal that could not be written may lack findings, and a resumed run could then pass."""
    if past.ends or not (given := read_verdict(verdict)):
        return
    journalled = {finding.cause for finding in past.evaluator.findings()}
    if any(finding.cause not in journalled for finding in given.findings):
        raise UsageError(
            f"{verdict} has findings that the journal lacks, perhaps since the disk was full. "
            "Resuming would lose them. Choose another --out."
        )
