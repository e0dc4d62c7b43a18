"""A call of `generate`, as the attempt that the checks judge."""

from collections.abc import Iterator

from chaos.embedded.reports import Called
from chaos.protocol import Answer, Choice, ServerError, Usage, Violation
from chaos.state.request_kinds import RAISED
from chaos.state.symptoms import tells_of_dead_engine
from chaos.util.text import printable, shorten, slug
from chaos.wire import Attempt, End
from chaos.workloads.answer_flaws import AnswerMarker
from chaos.workloads.contamination import contamination
from chaos.workloads.threads import GenerateCall, Threads


def attempt_of(call: GenerateCall, report: Called, marker: AnswerMarker) -> Attempt:
    times = report.token_times
    attempt = _attempt(call, report.started, times[-1] if times else report.started, report.ended)
    attempt.chunks = len(times)
    attempt.violations = list(_violations(call, report))
    if report.error:
        error = ServerError(None, *map(printable, report.error))
        if report.is_dead or tells_of_dead_engine(error):
            attempt.error = error
        else:
            said = f"generate raised {error.type}: {shorten(error.message, 600)}"
            detail = f"{shorten(error.type, 60)}:{slug(error.message)}"
            attempt.violations.append(Violation(RAISED.name, detail, said))
    elif report.left:
        attempt.end, attempt.socket_fault = "dropped", "cancel-call"
    else:
        attempt.output_tokens = report.tokens
        reason = "length" if report.tokens >= call.max_tokens else "stop"
        answer = Answer([Choice(report.text, finish_reason=reason)], Usage(0, report.tokens))
        body = {"prompt": call.prompt, "max_tokens": call.max_tokens}
        attempt.answer = marker.mark(Threads, attempt, body, answer, call.word_to_repeat)
    attempt.exercised = attempt.end == "complete" and not (attempt.error or attempt.violations)
    return attempt


def unfinished(
    call: GenerateCall, started: float, last_progress: float, now: float, end: End, detail: str
) -> Attempt:
    attempt = _attempt(call, started, last_progress, now)
    attempt.end, attempt.detail = end, detail
    return attempt


def _attempt(call: GenerateCall, started: float, last_progress: float, ended: float) -> Attempt:
    sent = f"generate({shorten(call.prompt, 2000)!r}, max_tokens={call.max_tokens})"
    return Attempt(
        call.id, Threads.name, "generate", started, last_progress, ended, "complete", sent=sent
    )


def _violations(call: GenerateCall, report: Called) -> Iterator[Violation]:
    if report.foreign_id is not None:
        said = f"A call got the output of request {printable(shorten(report.foreign_id, 100))}."
        yield Violation("stream-id", "of-another-request", said)
    yield from contamination(Answer([Choice(report.text)]), call.prompt.encode())
    if report.tokens > call.max_tokens:
        said = f"A call got {report.tokens} tokens, with max_tokens={call.max_tokens}."
        yield Violation("usage", "over-limit", said)
    if not (report.finished or report.left or report.error):
        yield Violation("finish-reason", "missing", "generate ended without a finished output.")
