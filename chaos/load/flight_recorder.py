"""The requests that are in flight or have just ended, in bounded room."""

from collections import Counter, deque

from msgspec.structs import replace

from chaos.core.recorded_request import RecordedRequest, SocketFaultSpec
from chaos.load.exchange import Exchange
from chaos.state.symptoms import Symptom, worst_of
from chaos.wire import Attempt, Recall

MAX_FLIGHTS, MAX_BYTES = 4096, 6 * 1024 * 1024
# Those that went wrong are kept apart, since a fast load overwrites the rest within seconds.
_MAX_TROUBLED, _MAX_TROUBLED_BYTES = 600, 3 * 1024 * 1024
_TROUBLED_A_SYMPTOM = 3


class _Ring:
    def __init__(self, most: int, most_bytes: int) -> None:
        self.flights: deque[RecordedRequest] = deque()
        self._most, self._room = most, most_bytes

    def add(self, flight: RecordedRequest) -> None:
        self.flights.append(flight)
        self._room -= _size(flight)
        while len(self.flights) > self._most or (self._room < 0 and len(self.flights) > 1):
            self._room += _size(self.flights.popleft())


class FlightRecorder:
    def __init__(self) -> None:
        self._open: dict[Exchange, RecordedRequest] = {}
        self._ended = _Ring(MAX_FLIGHTS, MAX_BYTES)
        self._troubled = _Ring(_MAX_TROUBLED, _MAX_TROUBLED_BYTES)

    def begin(self, exchange: Exchange, flight: RecordedRequest) -> None:
        self._open[exchange] = flight

    def end(self, exchange: Exchange, attempt: Attempt, symptoms: list[Symptom]) -> None:
        flight, symptom = self._open.pop(exchange), worst_of(symptoms)
        flight.ended, flight.symptom = attempt.ended, symptom.name
        flight.strike = exchange.struck_by
        if attempt.end == "interrupted":
            delay = attempt.ended - attempt.started
            flight.strike = SocketFaultSpec(symptoms[-1].name, "rst", "waiting", delay=delay)
        if symptom.outcome == "failed":
            flight.response = exchange.response.opening.decode(errors="backslashreplace")
            flight.evidence = [found.evidence for found in attempt.violations] or [symptom.summary]
            flight.symptoms = [one.name for one in symptoms if one.outcome == "failed"]
            kept = Counter(name for other in self._troubled.flights for name in other.symptoms)
            if any(kept[name] < _TROUBLED_A_SYMPTOM for name in flight.symptoms):
                self._troubled.add(flight)
        self._ended.add(flight)

    def recall(self, asked: Recall, now: float) -> list[RecordedRequest]:
        """The sessions that are asked for by name, then the newest of the window that fit."""
        flying = [replace(one, strike=exchange.struck_by) for exchange, one in self._open.items()]
        recent = [*flying, *reversed(self._ended.flights)]
        sessions = {name.rpartition("-")[0] for name in asked.names}
        kept = {f.name: f for f in (*recent, *self._troubled.flights) if f.session in sessions}
        room = asked.most_bytes
        for flight in recent:
            since_start, since_end = now - flight.started, now - (flight.ended or now)
            if since_start >= asked.youngest and since_end <= asked.oldest:
                if (room := room - _size(flight)) < 0 or len(kept) >= asked.most:
                    break
                kept[flight.name] = flight
        return list(kept.values())


def _size(flight: RecordedRequest) -> int:
    return len(flight.body) + len(flight.response) + sum(map(len, flight.evidence))
