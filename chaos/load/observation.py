"""What a finished exchange tells the controller."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from chaos.load.exchange import Exchange
from chaos.protocol import Answer, Violation, api_at
from chaos.protocol.request import priority_of
from chaos.protocol.violations import is_wrong_in_any_reply
from chaos.util.text import printable, slug
from chaos.wire import Attempt
from chaos.workloads import Request, Workload
from chaos.workloads.contamination import contamination

# A request's options follow its prompt.
_SENT_START, _SENT_END = 2200, 800


def observe(
    exchange: Exchange,
    workload: Workload,
    request: Request,
    body: Mapping[str, Any],
    encoded: bytes,
    name: str,
    on_crash: Callable[[Exception], None],
) -> tuple[Attempt, Answer | None]:
    """The attempt, and the answer if the request succeeded. `body` is what was sent."""
    response, reader = exchange.response, exchange.response.reader
    api = api_at(request.path, request.method)
    is_whole = exchange.end == "complete" and response.status == 200
    if is_whole:
        reader.finish()
    error, violations = response.error, list(reader.violations)
    if request.has_unknown_reply:
        violations = list(filter(is_wrong_in_any_reply, violations))
    arrived = reader.answer()
    violations[:0] = contamination(arrived, encoded + request.earlier_text.encode(errors="replace"))
    # A wrong count or logprob leaves the answer readable, and must not hide what else is wrong.
    is_readable = all(violation.check in ("usage", "logprobs") for violation in violations)
    was_aborted = any(choice.finish_reason == "abort" for choice in arrived.choices)
    answer = arrived if is_whole and not (error or was_aborted) and is_readable else None
    did_its_job = False
    try:
        for document in reader.documents() if answer and not request.has_unknown_reply else ():
            violations += _unseen(api.check(request.body, document), violations)
        if answer and request.verify:
            violations[:0] = request.verify(answer)
        did_its_job = answer is not None and not violations and workload.did_its_job(answer)
    except Exception as crash:
        # The request still gets its outcome.
        on_crash(crash)
    if violations:
        answer = None
    socket_fault = exchange.socket_fault
    may_be_forgotten = bool(request.previous_id) and not workload.profile.has_one_store
    attempt = Attempt(
        name=name,
        workload=workload.name,
        api=api.name,
        started=exchange.started,
        last_progress=exchange.last_progress,
        ended=time.monotonic(),
        end=exchange.end,
        detail=exchange.detail and printable(exchange.detail),
        status=response.status,
        error=error
        and replace(error, type=printable(error.type), message=printable(error.message)),
        violations=[replace(found, evidence=printable(found.evidence)) for found in violations],
        chunks=reader.chunks,
        has_several_choices=reader.choices_asked > 1,
        priority=priority_of(body),
        was_aborted=was_aborted,
        socket_fault=socket_fault.fault if socket_fault else None,
        invites_refusal=request.invites_refusal or (may_be_forgotten and response.status == 404),
        is_invalid=request.is_invalid,
        edge=request.edge,
        exercised=did_its_job,
        case=request.case if answer else "",
        was_slowed=exchange.was_slowed,
        was_reused=exchange.was_reused,
        was_retried=exchange.was_retried,
    )
    if answer and answer.usage and len(answer.choices) == 1 and not request.edge:
        attempt.tokens = answer.usage.prompt_tokens + answer.usage.completion_tokens
    if answer and not request.edge:
        _note_speed(attempt, answer, exchange, is_streamed=bool(body.get("stream")))
    if attempt.error:
        attempt.error_slug = slug(attempt.error.message, request=encoded.decode())
    if (
        error
        or violations
        or was_aborted
        or exchange.end not in ("complete", "dropped", "interrupted")
    ):
        if len(sent := encoded.decode()) > _SENT_START + _SENT_END:
            sent = f"{sent[:_SENT_START]}…{sent[-_SENT_END:]}"
        attempt.sent = f"{request.method} {request.path} {sent}"
    return attempt, answer


def _note_speed(attempt: Attempt, answer: Answer, exchange: Exchange, is_streamed: bool) -> None:
    times, choices = exchange.response.reader.token_times, answer.choices
    attempt.output_tokens = answer.usage.completion_tokens if answer.usage else 0
    if exchange.was_slowed or not times:
        return
    if not is_streamed:
        attempt.reply_seconds = times[-1] - exchange.asked_at
    # A parser may hold a tool call back for as long as it likes.
    elif attempt.output_tokens > 1 and len(choices) == 1 and not choices[0].tool_calls:
        attempt.stream_seconds, attempt.stream_gaps = times[-1] - times[0], len(times) - 1


def _unseen(found: Iterable[Violation], known: list[Violation]) -> list[Violation]:
    """One of each kind is enough, however many events have it."""
    seen = {(one.check, one.detail) for one in known}
    return [one for one in found if (one.check, one.detail) not in seen]
