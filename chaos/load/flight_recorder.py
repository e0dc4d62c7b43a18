"""The requests that are in flight or have just ended, in bounded room."""

from collections import Counter, deque

from msgspec.structs import replace

from chaos.core.recorded_request import RecordedRequest, SocketFaultSpec
from chaos.load.exchange import Exchange
from chaos.state.symptoms import Symptom, worst_of
from chaos.wire import Attempt, Recall

MAX_REQUESTS, MAX_BYTES = 4096, 6 * 1024 * 1024
# Large ones are kept apart, or a few pictures would push out thousands of other requests.
_LARGE, _MAX_LARGE_BYTES, _LARGE_SHARE = 32 * 1024, 24 * 1024 * 1024, 0.75
# Those that went wrong are kept apart, since a fast load overwrites the rest within seconds.
_MAX_TROUBLED, _MAX_TROUBLED_BYTES = 600, 3 * 1024 * 1024
_TROUBLED_A_SYMPTOM = 3


class _Ring:
    def __init__(self, most: int, most_bytes: int) -> None:
        self.requests: deque[RecordedRequest] = deque()
        self._most, self._room = most, most_bytes

    def add(self, request: RecordedRequest) -> None:
        self.requests.append(request)
        self._room -= _size(request)
        while len(self.requests) > self._most or (self._room < 0 and len(self.requests) > 1):
            self._room += _size(self.requests.popleft())


class FlightRecorder:
    def __init__(self) -> None:
        self._open: dict[Exchange, RecordedRequest] = {}
        self._ended = _Ring(MAX_REQUESTS, MAX_BYTES)
        self._large = _Ring(MAX_REQUESTS, _MAX_LARGE_BYTES)
        self._troubled = _Ring(_MAX_TROUBLED, _MAX_TROUBLED_BYTES)

    def begin(self, exchange: Exchange, request: RecordedRequest) -> None:
        self._open[exchange] = request

    def open_by_name(self, names: list[str]) -> list[Exchange]:
        return [exchange for exchange, request in self._open.items() if request.name in names]

    def end(self, exchange: Exchange, attempt: Attempt, symptoms: list[Symptom]) -> None:
        request, symptom = self._open.pop(exchange), worst_of(symptoms)
        request.ended, request.symptom = attempt.ended, symptom.name
        request.socket_fault = exchange.socket_fault
        if attempt.end == "interrupted":
            delay = attempt.ended - attempt.started
            request.socket_fault = SocketFaultSpec(symptoms[-1].name, "rst", "waiting", delay=delay)
        if symptom.outcome == "failed" or exchange.response.is_kept:
            request.response = exchange.response.opening.decode(errors="backslashreplace")
        if symptom.outcome == "failed":
            request.evidence = [found.evidence for found in attempt.violations] or [symptom.summary]
            request.symptoms = [one.name for one in symptoms if one.outcome == "failed"]
            kept = Counter(name for other in self._troubled.requests for name in other.symptoms)
            if any(kept[name] < _TROUBLED_A_SYMPTOM for name in request.symptoms):
                self._troubled.add(request)
        (self._large if _size(request) > _LARGE else self._ended).add(request)

    def recall(self, asked: Recall, now: float) -> list[RecordedRequest]:
        """The sessions that are asked for by name, then the newest of the window that fit."""
        flying = [
            replace(one, socket_fault=exchange.socket_fault) for exchange, one in self._open.items()
        ]
        ended = [*self._ended.requests, *self._large.requests]
        recent = [*flying, *sorted(ended, key=lambda one: -(one.ended or 0))]
        sessions = {name.rpartition("-")[0] for name in asked.names}
        kept = {f.name: f for f in (*recent, *self._troubled.requests) if f.session in sessions}
        room, room_for_large = asked.most_bytes, asked.most_bytes * _LARGE_SHARE
        for request in recent:
            since_start, since_end = now - request.started, now - (request.ended or now)
            if since_start >= asked.youngest and since_end <= asked.oldest:
                size = _size(request)
                if size > _LARGE and (room_for_large := room_for_large - size) < 0:
                    continue
                if (room := room - size) < 0 or len(kept) >= asked.most:
                    break
                kept[request.name] = request
        return list(kept.values())


def _size(request: RecordedRequest) -> int:
    return len(request.body) + len(request.response) + sum(map(len, request.evidence))
