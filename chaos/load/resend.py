"""Sends recorded requests again, each at its time, with the checks that they had."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import gevent
from gevent.pool import Group
from msgspec import structs

from chaos.core.recorded_request import RecordedRequest, is_plain_id
from chaos.load.socket_faults import ArmedSocketFault
from chaos.load.traffic import Abandon, Traffic
from chaos.protocol import Answer
from chaos.wire import Cue, Resend
from chaos.workloads import Request, Workload
from chaos.workloads.base import Turn
from chaos.workloads.mix import session_again

_TICK, _CUE_TICK = 0.05, 0.002


def resend(traffic: Traffic, asked: Resend, on_error: Callable[[Exception], None]) -> None:
    """`started` counts from now. It ends early once the pace changes."""
    began, pace, running = time.monotonic(), traffic.limiter.pace, Group()
    sessions: dict[str, list[RecordedRequest]] = {}
    for recorded in sorted(asked.requests, key=lambda recorded: recorded.started):
        sessions.setdefault(recorded.session, []).append(recorded)

    def is_due(recorded: RecordedRequest) -> bool:
        while (
            traffic.limiter.pace is pace
            and (wait := began + recorded.started - time.monotonic()) > 0
        ):
            gevent.sleep(min(wait, _TICK))
        return traffic.limiter.pace is pace

    unfinished = {recorded.name for recorded in asked.requests}

    def has_come(cue: Cue) -> bool:
        if cue.request not in unfinished or traffic.limiter.pace is not pace:
            return True
        exchanges = traffic.flight_recorder.open_by_name([cue.request])
        return any(len(one.response.reader.token_times) >= cue.tokens for one in exchanges)

    def run(turns: list[RecordedRequest]) -> None:
        try:
            while (cue := asked.cues.get(turns[0].name)) and not has_come(cue):
                gevent.sleep(_CUE_TICK)
            with suppress(Abandon):
                _run_session(traffic, turns, is_due, unfinished.discard)
        except Exception as error:
            on_error(error)
        finally:
            unfinished.difference_update(turn.name for turn in turns)

    for turns in sessions.values():
        if is_due(turns[0]):
            running.spawn(run, turns)
    running.join()


def _run_session(
    traffic: Traffic,
    turns: list[RecordedRequest],
    is_due: Callable[[RecordedRequest], bool],
    on_end: Callable[[str], None],
) -> None:
    connection, earlier = traffic.new_connection(), list[Turn]()
    workload = traffic.workload_named(turns[0].workload)
    try:
        for recorded in filter(is_due, turns):
            if (request := _request_of(recorded, earlier)) is None:
                continue
            request = _with_check(workload, request, earlier)
            if request.verify is None:
                request = _with_original_check(workload, recorded, request, earlier)
            socket_fault = (
                ArmedSocketFault(**structs.asdict(recorded.socket_fault))
                if recorded.socket_fault
                else None
            )
            name, body = recorded.name, request.body
            answer = traffic.send(connection, workload, request, name, body, socket_fault)
            earlier.append(Turn(request, answer))
            on_end(name)
            for number, more in enumerate(workload.follow_up(request, answer) if answer else ()):
                traffic.send(connection, workload, more, f"{name}.{number}", more.body, None)
    finally:
        connection.close()


def _request_of(recorded: RecordedRequest, earlier: list[Turn]) -> Request | None:
    """None for one that names an earlier reply, if this replay has had no such reply."""
    path, text, new_id = recorded.path, recorded.body, ""
    if old_id := recorded.previous_id:
        new_id = next((t.answer.id for t in reversed(earlier) if t.answer and t.answer.id), "")
        if not is_plain_id(new_id):
            return None
        path, text = path.replace(old_id, new_id), text.replace(f'"{old_id}"', f'"{new_id}"')
    return Request(
        path,
        json.loads(text),
        recorded.headers,
        recorded.invites_refusal,
        is_invalid=recorded.is_invalid,
        edge=recorded.edge,
        has_unknown_reply=recorded.has_unknown_reply,
        method=recorded.method,
        previous_id=new_id,
        earlier_text=json.dumps([turn.request.body for turn in earlier]) if new_id else "",
    )


def _with_check(workload: Workload, request: Request, earlier: list[Turn]) -> Request:
    # A request that was cut down may lack what the check reads. It then has none.
    with suppress(LookupError, TypeError, AttributeError):
        return replace(request, verify=workload.check_for(request, earlier))
    return request


def _with_original_check(
    workload: Workload, recorded: RecordedRequest, request: Request, earlier: list[Turn]
) -> Request:
    """For a plugin that cannot derive it: only if its session still makes this very request."""
    if type(workload).check_for is not Workload.check_for or type(workload) is Workload:
        return request
    answers: list[Answer | None] = [None, *(turn.answer for turn in earlier)]
    with suppress(StopIteration):
        session = session_again(workload, recorded.session)
        original = [session.send(answer) for answer in answers][-1]
        if request.body == request.body | original.body:
            return replace(request, verify=original.verify)
    return request
