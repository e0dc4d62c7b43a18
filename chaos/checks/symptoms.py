"""What a request's own course says about it, before faults and outages are considered."""

import re
from typing import NamedTuple

from chaos.events import Harm, Outcome, Severity
from chaos.protocol import ServerError, Violation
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


SHED, OVERLOAD, SLOW_START = "shed", "stall:overload", "slow-start"
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "excused", "rejected", "abandoned", "ok")


class Symptom(NamedTuple):
    outcome: Outcome
    name: str
    summary: str = ""
    harm: Harm | None = None
    severity: Severity = "error"
    check: str = "requests"
    # The request's own input provoked it, whatever fault was active.
    is_self_made: bool = False
    # Other harms that would look the same from where we stand.
    may_be: tuple[Harm, ...] = ()
    is_from_gateway: bool = False
    is_refused_key: bool = False


def symptoms_of(attempt: Attempt) -> list[Symptom]:
    """Every violation, and how the request ended. A waiver for one must not hide another."""
    ending = _of_error(attempt, attempt.error) if attempt.error else _of_end(attempt)
    if not attempt.violations:
        return [ending]
    symptoms = [_of_violation(violation, attempt.api) for violation in attempt.violations]
    # The reader's refusal to go on is one of the violations.
    return symptoms if attempt.end == "oversized" else [*symptoms, ending]


def worst_of(symptoms: list[Symptom]) -> Symptom:
    """The one that gives the request its outcome."""
    return min(symptoms, key=lambda one: (_WORST_FIRST.index(one.outcome), one.severity))


def symptom_of(attempt: Attempt) -> Symptom:
    return worst_of(symptoms_of(attempt))


def _of_violation(violation: Violation, api: str) -> Symptom:
    return Symptom(
        "failed",
        f"{violation.check}:{violation.detail}:{api}",
        shorten(violation.evidence.partition("\n")[0], 200),
        "cut" if (violation.check, violation.detail) in _TRUNCATIONS else None,
        check=violation.check,
    )


def _of_end(attempt: Attempt) -> Symptom:
    api = attempt.api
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
            summary = f"No connection could be made ({attempt.detail})."
            return Symptom("failed", "requests:no-connection", summary, "unreachable")
        case "failed":
            name = f"requests:locustfile:{slug(attempt.name)}"
            summary = f"The locustfile's own request {attempt.name} failed: {attempt.detail}"
            return Symptom("failed", name, summary, "error", may_be=("cut", "unreachable", "stall"))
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
            # A server that was held up closes a kept connection as idle, with our request unread.
            may_be: tuple[Harm, ...] = (
                ("stall",) if attempt.was_reused and not attempt.status else ()
            )
            return Symptom(
                "failed", f"requests:connection-cut:{api}", summary, "cut", may_be=may_be
            )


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
        return Symptom("rejected", SHED)
    if attempt.invites_refusal and code and 400 <= code < 500 and code not in (401, 407):
        return Symptom("rejected", "invited")
    if attempt.status in (401, 403, 407):
        summary = f"A valid request was denied with HTTP {code}: {shorten(error.message, 160)}"
        return Symptom("failed", f"requests:denied-{code}", summary, is_refused_key=True)
    if is_from_gateway(attempt.status, error):
        return _of_gateway(attempt, error)
    how = "error-event" if in_stream else f"http-{code}"
    what = "an error event in a 200 stream" if in_stream else f"HTTP {code}"
    said = f"{what}: {shorten(error.message, 160)}"
    name = f"{how}:{attempt.api}:{slug(error.message)}"
    if attempt.is_invalid:
        return _of_invalid(attempt, name, "server-error", f"got {said}", "error")
    return Symptom("failed", f"requests:{name}", f"A valid request got {said}", "error")


def _of_gateway(attempt: Attempt, error: ServerError) -> Symptom:
    said = (
        f"got HTTP {attempt.status} from a gateway: {shorten(' '.join(error.message.split()), 160)}"
    )
    name = f"gateway-{attempt.status}"
    symptom = Symptom("failed", f"requests:{name}", f"A valid request {said}", "unreachable")
    if attempt.is_invalid:
        symptom = _of_invalid(attempt, name, "connection-cut", said, "unreachable")
    # A gateway reports a cut as 502 or 503, and its own timeout as 504.
    may_be: Harm = "stall" if attempt.status == 504 else "cut"
    return symptom._replace(may_be=(may_be,), is_from_gateway=True)


def _of_invalid(attempt: Attempt, name: str, effect: str, said: str, harm: Harm) -> Symptom:
    """A field that goes unchecked is one cause, on whichever API and however the error comes."""
    if attempt.edge:
        name = f"{attempt.edge.partition('=')[0]}:{effect}"
    summary = f"{attempt.edge or 'Invalid input'} should get a 4xx or an answer, but {said}"
    return Symptom("failed", f"invalid-input:{name}", summary, harm, "warning", is_self_made=True)
