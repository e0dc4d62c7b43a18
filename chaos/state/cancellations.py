"""Counts CancelledErrors once, though both the log and the probe may show them."""

from collections import Counter

from chaos.events import Source
from chaos.probe.terms import MARK
from chaos.triage import Incident


def is_injected(incident: Incident) -> bool:
    """Whether the probe raised it, or cancelled the task."""
    return incident.root_cause is not None and MARK in incident.root_cause.message


class Cancellations:
    def __init__(self) -> None:
        self.by_kind: Counter[str] = Counter()
        self._seen: Counter[tuple[Source, str]] = Counter()

    def add(self, source: Source, kind: str, count: int) -> None:
        """uvicorn logs each that escapes a request, so the larger count includes the smaller."""
        self._seen[source, kind] += count
        self.by_kind[kind] = max(self.by_kind[kind], self._seen[source, kind])
