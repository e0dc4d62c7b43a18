"""The latest scheduled faults of a run, each from its button to its effect."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from chaos import events
from chaos.core.run_view import FaultRow
from chaos.report.words import clipped, counted
from chaos.util.durations import format_duration

_KEPT = 20


@dataclass
class _Firing:
    fired: events.FaultFired
    ended: events.FaultEnded | None = None
    aftermath: str = ""
    excused: int = 0
    failed: int = 0

    @property
    def effect(self) -> str:
        counts = ((self.excused, "excused"), (self.failed, "failed"))
        harm = [f"{counted(count, 'request')} {outcome}." for count, outcome in counts if count]
        detail = clipped(self.ended.detail, 200).rstrip(".") if self.ended else ""
        return " ".join(filter(None, [detail and f"{detail}.", self.aftermath, *harm]))


class FaultLog:
    def __init__(self) -> None:
        self._queued: list[str] = []
        self._firings: deque[_Firing] = deque(maxlen=_KEPT)

    def queue(self, fault: str) -> bool:
        """False for one that is already queued or active, so that a double click fires once."""
        is_active = any(one.fired.fault == fault and not one.ended for one in self._firings)
        if is_active or fault in self._queued:
            return False
        self._queued.append(fault)
        return True

    def observe(self, event: events.Event) -> None:
        replica = event.replica
        match event:
            case events.FaultFired():
                self._firings.appendleft(_Firing(event))
                if event.place is None and event.fault in self._queued:
                    self._queued.remove(event.fault)
            case events.FaultEnded():
                for firing in self._firings:
                    if (firing.fired.replica, firing.fired.number) == (replica, event.number):
                        firing.ended = event
            case events.Resumed() if latest := self._latest(event.fault, replica):
                latest.aftermath = f"The next token came after {format_duration(event.after)}."
            case events.OutageEnded(outage=outage) if latest := self._latest(outage.fault, replica):
                down = format_duration(event.at - outage.began)
                latest.aftermath = (
                    f"The server was down for {down}."
                    if event.recovered
                    else "The server was still down at the end."
                )
            case events.Tally():
                for count in event.counts:
                    self._add(count, replica)

    def rows(self, when: Callable[[events.FaultFired], str], is_over: bool) -> Iterator[FaultRow]:
        """The newest first."""
        for name in reversed(self._queued):
            if is_over:
                yield FaultRow(name, "not fired", effect="The run ended first.")
            else:
                yield FaultRow(name, "queued", effect="It waits for a server with no other fault.")
        for firing in self._firings:
            row = FaultRow(firing.fired.fault, "active", when(firing.fired), firing.effect)
            if firing.ended:
                row.state = firing.ended.state
            yield row

    def _add(self, count: events.Count, replica: int) -> None:
        if count.outcome == "excused" and (firing := self._latest(count.symptom, replica)):
            firing.excused += count.requests
        elif count.outcome == "failed" and (firing := self._latest(count.fault, replica)):
            firing.failed += count.requests

    def _latest(self, fault: str | None, replica: int) -> _Firing | None:
        own = (one for one in self._firings if one.fired.replica == replica)
        return next((one for one in own if one.fired.fault == fault), None)
