"""The requests and faults of one trial."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from chaos.core.recorded_request import RecordedRequest
from chaos.store.bundle import Firing
from chaos.util.text import REDACTED

LONGEST_SPAN = 3600.0
_SHORTEST_LULL = 0.05


@dataclass(frozen=True)
class Case:
    requests: list[RecordedRequest]
    faults: list[Firing]

    @property
    def span(self) -> float:
        spans = self._spans()
        return max(end for _, end in spans) - spans[0][0] if spans else 0.0

    @property
    def sessions(self) -> list[str]:
        return list(dict.fromkeys(request.session for request in self.requests))

    def having(self, requests: Iterable[RecordedRequest]) -> "Case":
        return Case(sorted(requests, key=lambda request: request.started), self.faults)

    def from_zero(self, longest_lull: float = LONGEST_SPAN) -> "Case":
        """With its first moment at 0, and the times in which nothing is open cut short."""
        shifts: dict[float, float] = {}
        shift, busy_until = 0.0, None
        for start, end in self._spans():
            if busy_until is None:
                shift, busy_until = -start, end
            shift -= max(0.0, start - busy_until - longest_lull)
            shifts[start], busy_until = shift, max(busy_until, end)
        requests = [moved(one, one.started + shifts[one.started]) for one in self.requests]
        return Case(requests, [replace(f, at=round(f.at + shifts[f.at], 4)) for f in self.faults])

    def squeezed(self) -> "Case":
        return self.from_zero(_SHORTEST_LULL)

    def _spans(self) -> list[tuple[float, float]]:
        spans = [(one.started, end_of(one)) for one in self.requests]
        return sorted(spans + [(fault.at, fault.at + fault.seconds) for fault in self.faults])


def end_of(request: RecordedRequest) -> float:
    """One that had not ended was open at the finding's moment."""
    return max(request.started, 0.0) if request.ended is None else request.ended


def moved(request: RecordedRequest, to: float) -> RecordedRequest:
    return replace(
        request, started=round(to, 4), ended=round(to + end_of(request) - request.started, 4)
    )


def body_of(request: RecordedRequest) -> dict[str, Any]:
    body: dict[str, Any] = json.loads(request.body)
    return body


def with_body(request: RecordedRequest, body: dict[str, Any]) -> RecordedRequest:
    return replace(request, body=json.dumps(body))


def for_model(request: RecordedRequest, recorded: str, model: str) -> RecordedRequest:
    """One that named another model, such as an adapter or none that exists, goes on doing so."""
    if model == recorded or body_of(request).get("model") != recorded:
        return request
    return with_body(request, body_of(request) | {"model": model})


def with_secrets(request: RecordedRequest, extra_body: dict[str, Any]) -> RecordedRequest:
    """The fields that the bundle holds redacted come from --extra-body."""
    body = body_of(request) if extra_body else {}
    given = {key: value for key, value in extra_body.items() if REDACTED in str(body.get(key))}
    return with_body(request, body | given) if given else request


def with_trial_salt(request: RecordedRequest, salt: str) -> RecordedRequest:
    """Requests that shared a prefix still do, but with none that had another `salt`."""
    body = body_of(request)
    own = body.get("cache_salt") or ""
    if not (isinstance(own, str) and body.keys() & {"prompt", "messages", "input", "token_ids"}):
        return request
    return with_body(request, body | {"cache_salt": salt + own})
