"""Merges the signs of a lost server, from every source, into one outage."""

from collections import Counter, deque
from collections.abc import Iterator

from chaos import events
from chaos.events import Event, Outage
from chaos.state.fault_windows import GRACE, REMEMBERED, FaultWindows
from chaos.state.sources import Sources


class Outages(deque[Outage]):
    """The recent ones, the newest last."""

    def __init__(self, faults: FaultWindows, sources: Sources) -> None:
        super().__init__(maxlen=REMEMBERED)
        self._faults, self._sources = faults, sources
        self.current: Outage | None = None
        self.up_since: float | None = None
        self.are_of_router = False
        # Of the outages that are over.
        self.down_seconds = 0.0
        # By known cause, and whether a fault injected them.
        self.deaths: Counter[tuple[str, bool]] = Counter()

    @property
    def unplanned_deaths(self) -> int:
        return sum(count for (_, injected), count in self.deaths.items() if not injected)

    def at(self, at: float) -> Outage | None:
        """A server falls a moment before the first sign of it."""
        for outage in reversed(self):
            if outage.began - GRACE <= at and (outage.ended is None or at <= outage.ended):
                return outage
        return None

    def is_new(self, sign: events.OutageSignal) -> bool:
        if outage := self.current:
            return outage.kind is None and sign.kind not in outage.signs
        return sign.at > (self.up_since or 0)

    def observe(self, event: Event) -> Iterator[Event]:
        """Yields the outage events that follow from this one."""
        outage = self.current
        match event:
            case events.OutageSignal() if self.is_new(event):
                yield from self._add_sign(event)
            case events.Aftermath() if outage:
                outage.aftermath = event
                if outage.kind is None:
                    outage.kind = outage.kind_from_signs()
                    yield from self._classified(outage, event.at)
            case events.RunStarted():
                self.are_of_router = event.role == "router"
            case events.RecoveryFailed(died_serving=True) if not self.are_of_router:
                self.deaths["unknown", False] += 1
            case events.ServerUp():
                self.current, self.up_since = None, event.at
                if outage:
                    outage.ended = event.at
                    yield from self._end(outage, event.at, event)
            case events.RunResumed():
                self.current = self.up_since = None
                self.clear()
                if outage:
                    outage.ended = event.gap_since
                    yield from self._end(outage, event.gap_since)
            case events.RunEnded() if outage:
                yield from self._end(outage, event.at)

    def _add_sign(self, sign: events.OutageSignal) -> list[Event]:
        is_first = self.current is None
        outage = self.current = self.current or Outage(
            sign.at, on_first_request=self.up_since is None, is_of_router=self.are_of_router
        )
        if is_first:
            self.append(outage)
        outage.signs[sign.kind] = sign
        outage.began = min(outage.began, sign.at)
        outage.injected_by = self._faults.killer(outage.began, self.up_since or 0)
        nearby = self._faults.at(outage.began)
        outage.during = nearby.fault if nearby and not nearby.lethal else None
        return [events.OutageStarted(sign.at, outage)] if is_first else []

    def _end(self, outage: Outage, at: float, up: events.ServerUp | None = None) -> Iterator[Event]:
        if outage.kind is None:
            sees = self._sources.sees
            outage.kind = outage.kind_from_signs() or outage.kind_by_default(
                up.same_process if up else None, sees("process"), sees("log")
            )
            yield from self._classified(outage, at)
        self.down_seconds += at - outage.began
        yield events.OutageEnded(at, outage, recovered=up is not None)

    def _classified(self, outage: Outage, at: float) -> Iterator[Event]:
        if outage.kind == "death":
            cause = outage.cause
            label = (cause.known or "other") if cause else "unknown"
            self.deaths[label, outage.injected_by is not None] += 1
        if outage.kind:
            yield events.OutageClassified(at, outage)
