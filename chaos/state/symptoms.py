"""What a request's own course says about it, before faults and outages are considered."""

import dataclasses
import re
from functools import lru_cache
from typing import NamedTuple

from chaos.core.findings import KINDS, OVERFLOW, FindingKind, GateLimit, implicit_kind, signature_of
from chaos.events import Harm, Outage, Outcome
from chaos.protocol import ServerError, Violation
from chaos.state import request_kinds as kinds
from chaos.util.errors import Shortage
from chaos.util.text import shorten, slug
from chaos.wire import Attempt

_SHEDDING = re.compile(r"currently busy|backlog limit|overloaded|queue is full", re.I)
_PAUSED = re.compile(r"Generation is paused")
_ENGINE_DEAD = re.compile(
    r"EngineCore encountered an issue|EngineDeadError|Background loop (has errored|is stopped)"
    r"|Engine loop is not running"
)
# What a proxy leaves behind when it ends a stream politely after the server vanished.
_TRUNCATIONS = {
    ("done-marker", "truncated"),
    ("responses-events", "terminal-missing"),
    ("messages-events", "stop-missing"),
}
OUT_OF: dict[Shortage, str] = {"files": "tester-out-of-files", "ports": "tester-out-of-ports"}


SHED, OVERLOAD, SLOW_START = "shed", kinds.STALL_OVERLOAD.name, "slow-start"
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "excused", "rejected", "abandoned", "ok")


class Symptom(NamedTuple):
    outcome: Outcome
    name: str
    summary: str = ""
    harm: Harm | None = None
    # Of the finding that it adds to, if any. `name` is rendered from the first two.
    kind: FindingKind | None = None
    detail: tuple[str, ...] = ()
    fault: str | None = None
    during: str | None = None
    # The request's own input provoked it, whatever fault was active.
    is_self_made: bool = False
    # Other harms that would look the same from where we stand.
    possible_harms: tuple[Harm, ...] = ()
    is_from_gateway: bool = False
    is_refused_key: bool = False


def failure(kind: FindingKind, summary: str, *detail: str, harm: Harm | None = None) -> Symptom:
    return Symptom("failed", signature_of(kind.name, detail), summary, harm, kind, detail)


def left_hanging(
    attempt: Attempt, symptom: Symptom, outage: Outage, stall: float
) -> Symptom | None:
    """Not one whose deadline ran out before the lost server could have told it."""
    if symptom.harm != "stall" or attempt.ended - outage.began < stall / 2:
        return None
    hanging = failure(kinds.LEFT_HANGING, kinds.LEFT_HANGING.title)
    return hanging._replace(fault=outage.injected_fault, during=outage.fault)


@lru_cache(1024)
def request_kind(
    name: str, check: str, baseline_softens: bool = True, covered_by: GateLimit | None = None
) -> FindingKind:
    """A workload's violation needs no declared kind. It is counted by request like any other."""
    # It may be named like another check's kind by chance, and must not get that one's severity.
    if (kind := KINDS.get(name)) and (kind.check == check or kind in OVERFLOW.values()):
        return kind
    return dataclasses.replace(
        implicit_kind(name), check=check, baseline_softens=baseline_softens, covered_by=covered_by
    )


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
    return min(
        symptoms,
        key=lambda one: (_WORST_FIRST.index(one.outcome), one.kind.severity if one.kind else ""),
    )


def _of_violation(violation: Violation, api: str) -> Symptom:
    return failure(
        request_kind(violation.check, violation.check),
        shorten(violation.evidence.partition("\n")[0], 200),
        violation.detail,
        api,
        harm="cut" if (violation.check, violation.detail) in _TRUNCATIONS else None,
    )


def _of_end(attempt: Attempt) -> Symptom:
    api = attempt.api
    match attempt.end:
        case "complete" if attempt.was_aborted and not attempt.invites_refusal:
            aborted = failure(kinds.ABORTED, kinds.ABORTED.title, api, harm="abort")
            # A server that stops aborts what it has.
            return aborted._replace(possible_harms=("error", "cut"))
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
            return failure(kinds.NO_CONNECTION, summary, harm="unreachable")
        case "failed":
            summary = f"The locustfile's own request {attempt.name} failed: {attempt.detail}"
            symptom = failure(kinds.OWN_REQUEST, summary, slug(attempt.name), harm="error")
            return symptom._replace(possible_harms=("cut", "unreachable", "stall"))
        case "refused":
            summary = "The server refused a connection."
            return failure(kinds.CONNECTION_REFUSED, summary, harm="unreachable")
        case "stalled":
            return failure(kinds.STALL_MID_STREAM, "A stream stopped", api, harm="stall")
        case "no-first-token":
            return failure(kinds.STALL_BEFORE_TOKEN, "No token came", api, harm="stall")
        case _ if attempt.is_invalid and attempt.last_progress <= attempt.started:
            said = "the connection was cut."
            return _of_invalid(attempt, ("connection-cut", api), "connection-cut", said, "cut")
        case _:
            summary = f"The connection ended before the response did ({attempt.detail})."
            # A server that was held up closes a kept connection as idle, with our request unread.
            possible_harms: tuple[Harm, ...] = (
                ("stall",) if attempt.was_reused and not attempt.status else ()
            )
            return failure(kinds.CONNECTION_CUT, summary, api, harm="cut")._replace(
                possible_harms=possible_harms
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


def tells_of_pause(error: ServerError) -> bool:
    return bool(_PAUSED.search(error.message))


def _of_error(attempt: Attempt, error: ServerError) -> Symptom:
    if tells_of_pause(error):
        refused = failure(kinds.REFUSED_AS_PAUSED, kinds.REFUSED_AS_PAUSED.title, harm="paused")
        return refused._replace(possible_harms=("error",))
    in_stream = attempt.status == 200
    code = error.code if in_stream else attempt.status
    if is_shedding(code, error):
        return Symptom("rejected", SHED)
    if attempt.invites_refusal and code and 400 <= code < 500 and code not in (401, 407):
        return Symptom("rejected", "invited")
    if attempt.status in (401, 403, 407):
        summary = f"A valid request was denied with HTTP {code}: {shorten(error.message, 160)}"
        return failure(kinds.DENIED, summary, str(code))._replace(is_refused_key=True)
    if is_from_gateway(attempt.status, error):
        return _of_gateway(attempt, error)
    what = "an error event in a 200 stream" if in_stream else f"HTTP {code}"
    said = f"got {what}: {shorten(error.message, 160)}"
    detail = attempt.api, attempt.error_slug or slug(error.message)
    if attempt.is_invalid:
        how = "error-event" if in_stream else f"http-{code}"
        return _of_invalid(attempt, (how, *detail), "server-error", said, "error")
    if in_stream:
        return failure(kinds.ERROR_EVENT, f"A valid request {said}", *detail, harm="error")
    return failure(kinds.HTTP_ERROR, f"A valid request {said}", str(code), *detail, harm="error")


def _of_gateway(attempt: Attempt, error: ServerError) -> Symptom:
    said = (
        f"got HTTP {attempt.status} from a gateway: {shorten(' '.join(error.message.split()), 160)}"
    )
    status = str(attempt.status)
    symptom = failure(kinds.GATEWAY_ERROR, f"A valid request {said}", status, harm="unreachable")
    if attempt.is_invalid:
        symptom = _of_invalid(
            attempt, (f"gateway-{status}",), "connection-cut", said, "unreachable"
        )
    # A gateway reports a cut as 502 or 503, and its own timeout as 504.
    possible_harms: Harm = "stall" if attempt.status == 504 else "cut"
    return symptom._replace(possible_harms=(possible_harms,), is_from_gateway=True)


def _of_invalid(
    attempt: Attempt, detail: tuple[str, ...], effect: str, said: str, harm: Harm
) -> Symptom:
    """A field that goes unchecked is one cause, on whichever API and however the error comes."""
    if attempt.edge:
        detail = attempt.edge.partition("=")[0], effect
    summary = f"{attempt.edge or 'Invalid input'} should get a 4xx or an answer, but {said}"
    return failure(kinds.INVALID_INPUT, summary, *detail, harm=harm)._replace(is_self_made=True)
