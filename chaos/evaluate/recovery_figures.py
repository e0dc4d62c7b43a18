"""How the server came through each scheduled fault."""

from collections import Counter

from msgspec import Struct

from chaos import events
from chaos.state.history import History
from chaos.state.request_kinds import LEFT_HANGING


class Spread(Struct):
    count: int = 0
    mean: float | None = None
    worst: float | None = None

    def add(self, seconds: float) -> None:
        self.count += 1
        mean = self.mean or 0.0
        self.mean, self.worst = mean + (seconds - mean) / self.count, max(self.worst or 0, seconds)


class RecoveryFigures(Struct):
    fault: str
    fired: int
    # From a lethal fault to the first sign of it.
    seconds_to_detect: Spread
    # From a lethal fault, or from the end of any other, to the next token.
    seconds_to_token: Spread
    excused: int
    # Requests that failed while it lasted, in ways that it does not excuse.
    harmed: int
    replica: str | None = None


class RecoveryTable:
    def __init__(self, history: History) -> None:
        self._history = history
        self._detect: dict[str, Spread] = {}
        self._token: dict[str, Spread] = {}
        self._harmed: Counter[str] = Counter()
        # Clients left hanging show twice: as still waiting, and as having missed a deadline.
        self._waiting: Counter[str] = Counter()
        self._stalled: Counter[str] = Counter()

    def observe(self, event: events.Event) -> None:
        match event:
            case events.FaultFired():
                self._detect.setdefault(event.fault, Spread())
                self._token.setdefault(event.fault, Spread())
            case events.Resumed():
                self._token[event.fault].add(event.after)
            case events.OutageEnded(outage=outage, recovered=True) if fault := outage.injected_by:
                noticed = min(sign.noticed_at or sign.at for sign in outage.signs.values())
                self._detect[fault.fault].add(noticed - fault.at)
                self._token[fault.fault].add(event.at - fault.at)
            case events.Aftermath() if (lost := self._history.outage) and lost.injected_by:
                self._waiting[lost.injected_by.fault] += event.clients_waiting
            case events.Tally():
                for count in event.counts:
                    name = count.fault
                    if count.symptom == "outage" and self._history.outages:
                        name = self._history.outages[-1].during or ""
                    if count.outcome == "failed" and name in self._token:
                        is_hanging = count.symptom == LEFT_HANGING.name
                        (self._stalled if is_hanging else self._harmed)[name] += count.requests

    def rows(self) -> list[RecoveryFigures]:
        history = self._history
        return [
            RecoveryFigures(
                name,
                history.faults_fired[name],
                self._detect[name],
                to_token,
                history.requests.symptoms["excused", name],
                self._harmed[name] + max(self._waiting[name], self._stalled[name]),
            )
            for name, to_token in self._token.items()
        ]
