"""What a request's own course says about it, before faults and outages are considered."""

import re
from typing import NamedTuple

from chaos.events import Harm, Outcome, Severity
from chaos.protocol import ServerError
from chaos.text import shorten, slug
from chaos.wire import Attempt, Shortage

_SHEDDING = re.compile(r"currently busy|backlog limit|please retry|overloaded|queue is full", re.I)
_ENGINE_DEAD = re.compile(
    r"EngineCore encountered an issue|EngineDeadError|Background loop (has errored|is stopped)"
    r"|Engine loop is not running"
)
# What a proxy leaves behind when it ends a stream politely after the server vanished.
_TRUNCATIONS = {("done-marker", "truncated"), ("responses-events", "terminal-missing")}
OUT_OF: dict[Shortage, str] = {"files": "tester-out-of-files", "ports": "tester-out-of-ports"}


class Symptom(NamedTuple):
    outcome: Outcome
    name: str
    summary: str = ""
    harm: Harm | None = None
    severity: Severity = "error"
    check: str = "requests"
    # The request's own input provoked it, whatever fault was active.
    is_self_made: bool = False


def symptom_of(attempt: Attempt) -> Symptom:
    api = attempt.api
    if attempt.violations:
        first = attempt.violations[0]
        return Symptom(
            "failed",
            f"{first.check}:{first.detail}:{api}",
            shorten(first.evidence.partition("\n")[0], 200),
            "cut" if (first.check, first.detail) in _TRUNCATIONS else None,
            check=first.check,
        )
    if attempt.error:
        return _of_error(attempt, attempt.error)
    match attempt.end:
        case "complete":
            return Symptom("ok", "ok")
        case "dropped" | "interrupted":
            return Symptom("abandoned", _who_left(attempt))
        case "out-of-files":
            return Symptom("excused", OUT_OF["files"])
        case "out-of-ports":
            return Symptom("excused", OUT_OF["ports"])
        case "unreachable":
            return Symptom("excused", "network", harm="unreachable")
        case "refused":
            summary = "The server refused a connection."
            return Symptom("failed", "requests:connection-refused", summary, "unreachable")
        case "stalled":
            return Symptom("failed", f"stall:mid-stream:{api}", "A stream stopped", "stall")
        case "no-first-token":
            return Symptom("failed", f"stall:no-first-token:{api}", "No token came", "stall")
        case _ if attempt.is_invalid and attempt.last_progress <= attempt.started:
            said = "the connection was cut."
            return _of_invalid(attempt, f"connection-cut:{api}", "connection-cut", said, "cut")
        case _:
            summary = f"The connection ended before the response did ({attempt.detail})."
            return Symptom("failed", f"requests:connection-cut:{api}", summary, "cut")


def _who_left(attempt: Attempt) -> str:
    if attempt.end == "dropped":
        return attempt.socket_fault or "workload"
    return attempt.detail or "end-of-run"


def is_shedding(status: int | None, error: ServerError) -> bool:
    return status == 429 or (status == 503 and bool(_SHEDDING.search(error.message)))


def is_from_gateway(status: int | None, error: ServerError) -> bool:
    return status in (502, 504) or (status == 503 and not error.type)


def tells_of_dead_engine(error: ServerError) -> bool:
    return bool(_ENGINE_DEAD.search(f"{error.type} {error.message}"))


def _of_error(attempt: Attempt, error: ServerError) -> Symptom:
    in_stream = attempt.status == 200
    code = error.code if in_stream else attempt.status
    if is_shedding(code, error):
        return Symptom("rejected", "shed")
    if attempt.status in (401, 403, 407):
        return Symptom("excused", "api-key")
    if is_from_gateway(attempt.status, error):
        return Symptom("excused", "gateway", harm="unreachable")
    if attempt.invites_refusal and code and 400 <= code < 500:
        return Symptom("rejected", "invited")
    how = "error-event" if in_stream else f"http-{code}"
    what = "an error event in a 200 stream" if in_stream else f"HTTP {code}"
    said = f"{what}: {shorten(error.message, 160)}"
    name = f"{how}:{attempt.api}:{slug(error.message)}"
    if attempt.is_invalid:
        return _of_invalid(attempt, name, "server-error", f"got {said}", "error")
    return Symptom("failed", f"requests:{name}", f"A valid request got {said}", "error")


def _of_invalid(attempt: Attempt, name: str, effect: str, said: str, harm: Harm) -> Symptom:
    """A field that goes unchecked is one cause, on whichever API and however the error comes."""
    if attempt.edge:
        name = f"{attempt.edge.partition('=')[0]}:{effect}"
    summary = f"{attempt.edge or 'Invalid input'} should get a 4xx or an answer, but {said}"
    return Symptom("failed", f"invalid-input:{name}", summary, harm, "warning", is_self_made=True)
