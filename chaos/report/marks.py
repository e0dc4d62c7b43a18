"""The stretches of time that the timeline marks: faults, outages and gaps."""

from typing import Literal

from msgspec import Struct

from chaos import events
from chaos.events import Outage
from chaos.report.event_lines import outage_line
from chaos.report.words import clipped

MarkKind = Literal["fault", "injected", "unplanned", "gap"]
MAX_OF_A_KIND = 2000
_LONGEST_LABEL = 100


class Mark(Struct):
    kind: MarkKind
    label: str
    began: float
    ended: float
    replica: int = 0
    # More than one where there were too many to keep apart.
    count: int = 1
    # That of a fault, to draw above the mark.
    name: str = ""

    def joined(self, later: "Mark") -> "Mark":
        is_alike = (self.label, self.replica) == (later.label, later.replica)
        began, ended = min(self.began, later.began), max(self.ended, later.ended)
        label = self.label if is_alike else "Various"
        name = self.name if self.name == later.name else "various"
        return Mark(self.kind, label, began, ended, self.replica, self.count + later.count, name)


class Marks:
    def __init__(self) -> None:
        self._closed: dict[MarkKind, list[Mark]] = {}
        self._faults: dict[tuple[int, int], events.FaultFired] = {}
        self._outages: dict[int, Outage] = {}

    def observe(self, event: events.Event) -> None:
        replica = event.replica
        match event:
            case events.FaultFired():
                self._faults[replica, event.number] = event
            case events.FaultEnded() if fired := self._faults.pop((replica, event.number), None):
                note = "" if event.state == "over" else f" ({event.state})"
                self._add(_of_fault(fired, event.at, note))
            case events.OutageStarted():
                self._outages[replica] = event.outage
            case events.OutageEnded() if outage := self._outages.pop(replica, None):
                self._add(_of_outage(outage, event.at, replica))
            case events.RunResumed() if not replica:
                for mark in self._still_open(event.gap_since):
                    self._add(mark)
                self._faults, self._outages = {}, {}
                self._add(Mark("gap", "The tester was not running", event.gap_since, event.at))

    def until(self, end: float) -> list[Mark]:
        return [
            *(mark for marks in self._closed.values() for mark in marks),
            *self._still_open(end),
        ]

    def _still_open(self, end: float) -> list[Mark]:
        return [
            *(_of_fault(fired, end) for fired in self._faults.values()),
            *(_of_outage(outage, end, replica) for replica, outage in self._outages.items()),
        ]

    def _add(self, mark: Mark) -> None:
        marks = self._closed.setdefault(mark.kind, [])
        if len(marks) == MAX_OF_A_KIND:
            marks[:] = _thinned(marks)
        marks.append(mark)


def _thinned(marks: list[Mark]) -> list[Mark]:
    """Joins neighbours that fall in one slot of time, which leaves at most half as many."""
    start, end = min(mark.began for mark in marks), max(mark.began for mark in marks)
    width = (end - start) / (MAX_OF_A_KIND // 2 - 1) or 1
    slots: dict[int, Mark] = {}
    for mark in marks:
        slot = int((mark.began - start) / width)
        slots[slot] = slots[slot].joined(mark) if slot in slots else mark
    return list(slots.values())


def _of_fault(fired: events.FaultFired, ended: float, note: str = "") -> Mark:
    label = clipped(f"Fault {fired.fault}{note}", _LONGEST_LABEL)
    name = clipped(fired.fault, _LONGEST_LABEL)
    return Mark("fault", label, fired.at, ended, fired.replica, name=name)


def _of_outage(outage: Outage, ended: float, replica: int) -> Mark:
    label = outage_line(outage) + (f": {outage.cause.type}" if outage.cause else "")
    kind: MarkKind = "injected" if outage.injected_by else "unplanned"
    return Mark(kind, clipped(label, _LONGEST_LABEL), outage.began, ended, replica)
