"""Puts `repro.py` together from the standalone parts that its finding needs."""

import ast
import inspect
import json
import pprint
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import msgspec

from chaos.checks.base import Finding
from chaos.core.recorded_request import RecordedRequest
from chaos.evaluate.rates import chances_to_rule_out
from chaos.protocol import Api, all_apis, api_named
from chaos.protocol.api import ReplyShape
from chaos.protocol.kinds import (
    ADAPTER_DIFFERS,
    PICTURE_DIFFERS,
    POOLING,
    RESULT_DIFFERS,
    SCORES_DIFFER,
)
from chaos.protocol.request import with_query
from chaos.repro.case import body_of
from chaos.repro.standalone import answers, client, main, messages, numbers, responses, signs
from chaos.state import request_kinds as kinds
from chaos.store.bundle import Bundle
from chaos.workloads import embeddings, fingerprints, scheduler

Shows = Callable[[signs.Seen], bool]
_PARTS = (client, answers, signs, numbers, messages, responses, main)
_ASK_FOR_A_TOKEN = (signs.server_is_lost, signs.server_holds_on)
_ENDLESS = {"event-too-large", "body-too-large", "stream-too-long"}
_BY_KIND: dict[str, Shows] = {
    kinds.ERROR_EVENT.name: signs.stream_has_an_error,
    kinds.CONNECTION_CUT.name: signs.connection_is_cut,
}
# By the shape of an endpoint's replies, then by CHECK:RULE. The first pattern that fits counts.
_IN_ANY_REPLY: dict[str, Shows] = {
    "chunk-shape:*": signs.event_is_malformed,
    "sse-framing:stray-line": signs.line_is_stray,
}
_BY_SHAPE: dict[ReplyShape, dict[str, Shows]] = {
    "json": {},
    "results": dict.fromkeys((f"{POOLING.name}:*", "usage:*"), numbers.results_are_wrong),
    "choices": {
        "stream-id:*": signs.id_changes,
        "choice-index:*": signs.choices_are_wrong,
        "finish-reason:*": signs.finish_reason_is_wrong,
        "done-marker:*": signs.done_is_wrong,
        "usage:*": signs.usage_is_wrong,
        "text-leak:*": signs.text_has_no_tokens,
        "contamination:*": signs.answer_has_foreign_text,
        "tool-calls:*": signs.tool_call_is_broken,
        "twins:*prompt-tokens*": signs.prompt_tokens_differ,
        "twins:*": signs.answers_differ,
        "structured:breaks-json*": signs.answer_is_not_json,
        "logprobs:not-finite": signs.logprob_is_wrong,
        "logprobs:above-zero": signs.logprob_is_wrong,
        "logprobs:missing*": signs.logprobs_are_miscounted,
        "logprobs:*-than-usage*": signs.logprobs_are_miscounted,
        "sampling:stop-ignored": signs.stop_is_ignored,
        "sampling:echo-differs": signs.echo_is_wrong,
        "sampling:min-tokens-ignored": signs.min_tokens_is_ignored,
    },
    "response": {
        "usage:*": signs.usage_is_wrong,
        "contamination:*": signs.reply_has_foreign_text,
        "responses-events:*": signs.events_are_out_of_order,
        "stored-responses:*": responses.stored_response_is_wrong,
    },
    "message": {
        "usage:*": messages.message_usage_is_wrong,
        "contamination:*": signs.reply_has_foreign_text,
        "messages-events:*": messages.message_events_are_wrong,
        "finish-reason:*": messages.stop_reason_is_wrong,
        "tool-calls:finish-without-calls": messages.stop_reason_is_wrong,
        "tool-calls:*": messages.tool_use_is_broken,
        "sampling:stop-ignored": messages.stop_sequence_is_ignored,
    },
}


class Sign(NamedTuple):
    shows: Shows
    expected: str = ""
    is_about_answers: bool = False

    @property
    def needs_log(self) -> bool:
        return self.shows is signs.server_logs_it


# No script can be made of it until a server has given the fingerprint.
BY_FINGERPRINT = Sign(signs.answer_is_the_recorded_one, is_about_answers=True)


def sign_for(bundle: Bundle) -> Sign | None:
    """None for a finding that only the tester's own monitors can see."""
    finding, kind, cause = bundle.finding, bundle.finding.declared, bundle.root_cause
    if kind.replay == "log":
        # Up to the first id or number, which would differ.
        words = re.split(r"[\d'\"\n]", cause.message)[0] if cause else ""
        return Sign(signs.server_logs_it, f"{cause.type}: {words}".rstrip(": ")) if cause else None
    if kind is kinds.HTTP_ERROR:
        return Sign(signs.status_is_wrong, "".join(filter(str.isdecimal, finding.detail[:1])))
    if shows := _of_the_server(finding):
        return Sign(shows)
    if sign := _of_numbers(bundle):
        return sign
    match finding.detail:
        # A violation: its kind is its check, and its detail names the rule and the API.
        case (rule, *_, api) if finding.kind == finding.check:
            return Sign(_of_the_answer(finding.kind, rule, api_named(api)), is_about_answers=True)
    return None


def _of_the_server(finding: Finding) -> Shows | None:
    kind = finding.declared
    if kind.loses_server:
        return signs.server_is_lost
    if kind.replay in ("idle", "drop"):
        return signs.server_holds_on
    if kind.is_timeout or (kind.name == "size-limit" and _ENDLESS & set(finding.detail)):
        return signs.request_stalls
    if kind is kinds.INVALID_INPUT:
        is_cut = "connection-cut" in finding.detail
        return signs.connection_is_cut if is_cut else signs.server_has_an_error
    return _BY_KIND.get(kind.name)


def _of_numbers(bundle: Bundle) -> Sign | None:
    kind, detail, media = bundle.finding.declared, bundle.finding.detail, bundle.profile.media
    api = api_named(detail[-1] if detail else "")
    if kind in (ADAPTER_DIFFERS, PICTURE_DIFFERS):
        known = media.of_models if kind is ADAPTER_DIFFERS else media.of_pictures
        sent = {fingerprints.digest(body_of(one)) for one in bundle.flights}
        if "no-effect" in detail:
            sent &= {
                k for k, one in known.by_request.items() if one.subject in known.without_effect
            }
        idle = {key: one.logprobs for key, one in known.by_request.items() if key in sent}
        limit = fingerprints.damage_limit(known) if "answer-changed" in detail else known.tolerance
        shows = (
            numbers.logprobs_are_anothers
            if "no-effect" in detail
            else numbers.logprobs_have_changed
        )
        return Sign(shows, json.dumps([limit, idle]), True)
    calibration = bundle.profile.calibration
    if kind is SCORES_DIFFER and calibration and detail[0] in scheduler.DETAILS:
        return Sign(numbers.scores_differ, str(calibration.tolerance), True)
    if kind is RESULT_DIFFERS:
        shows = (
            numbers.results_are_all_the_same if "same-for-all" in detail else numbers.results_differ
        )
        return Sign(shows, str(embeddings.tolerance_of(api, bundle.profile)), True)
    return None


def _of_the_answer(check: str, rule: str, api: Api) -> Shows:
    known = _IN_ANY_REPLY | _BY_SHAPE[api.reply_shape]
    fitting = (shows for pattern, shows in known.items() if fnmatchcase(f"{check}:{rule}", pattern))
    return next(fitting, signs.answer_is_the_recorded_one)


def sessions_of(bundle: Bundle) -> list[list[dict[str, Any]]]:
    sessions: dict[str, list[dict[str, Any]]] = {}
    for recorded in bundle.flights:
        sessions.setdefault(recorded.session, []).append(_request(recorded) | _deadline(bundle))
    return list(sessions.values())


def _deadline(bundle: Bundle) -> dict[str, float]:
    """The soak's own, where the finding is that it was missed."""
    kind, timeouts = bundle.finding.declared, bundle.timeouts
    if kind is kinds.STALL_MID_STREAM:
        return {"timeout": float(timeouts.stall)}
    return {"timeout": float(timeouts.first_token_limit)} if kind.is_timeout else {}


def _request(recorded: RecordedRequest) -> dict[str, Any]:
    socket_fault = msgspec.to_builtins(recorded.socket_fault) if recorded.socket_fault else {}
    socket_fault.pop("fault", None)
    is_get = recorded.method == "GET"
    request = {
        "at": recorded.started,
        "method": is_get and recorded.method,
        "path": with_query(recorded.path, body_of(recorded)) if is_get else recorded.path,
        "body": recorded.body,
        "previous_id": recorded.previous_id,
        "headers": recorded.headers,
        "socket_fault": socket_fault,
    }
    return {key: value for key, value in request.items() if value}


def script_for(bundle: Bundle, sign: Sign) -> str:
    """Everything from the bundle goes in as a Python literal, never as code."""
    imports, definitions = _needed_by({"main", sign.shows.__name__})
    about = (
        f"Reproduces {bundle.finding.signature}.\n\n"
        f"Usage: python repro.py URL{' SERVER_LOG' * sign.needs_log}\n"
        "Exit status: 1 if the defect shows, 0 if not, 2 if it cannot tell."
        + " It takes the server down."
        * bundle.is_lethal
    )
    sessions = pprint.pformat(sessions_of(bundle), width=100, sort_dicts=False)
    replays = bundle.replays
    options = {
        "expected": sign.expected,
        # Enough that a defect which shows only now and then is not missed.
        "rounds": chances_to_rule_out(replays.hits, replays.tries) if replays else 1,
        "needs_log": sign.needs_log,
        "needs_answer": sign.is_about_answers,
        "plainest": _plainest() if sign.shows in _ASK_FOR_A_TOKEN else None,
    }
    extra = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    parts = [
        "\n".join(f"# {line}".rstrip() for line in re.sub(r"[^\n -~]", "?", about).split("\n")),
        "\n".join(["from __future__ import annotations", "", *imports]),
        f"MODEL = {bundle.profile.model!r}\nSESSIONS = {sessions}",
        *definitions,
        f"sys.exit(main(SESSIONS, MODEL, {sign.shows.__name__}{extra}))",
    ]
    return "#!/usr/bin/env python3\n" + "\n\n\n".join(parts) + "\n"


def _plainest() -> dict[str, Any]:
    """By path, the requests that tell whether a server lives."""
    return {api.path: api.request("Hi", 1) for api in all_apis() if api.liveness_rank is not None}


def _needed_by(wanted: set[str]) -> tuple[list[str], list[str]]:
    """The imports and definitions that those names lead to, in the order of the parts."""
    sources: dict[str, str] = {}
    uses: dict[str, set[str]] = {}
    imports: dict[str, str] = {}
    for part in _PARTS:
        text = inspect.getsource(part)
        for node in ast.parse(text).body:
            if isinstance(node, ast.Import):
                imports[node.names[0].name.partition(".")[0]] = ast.unparse(node)
            elif isinstance(node, ast.ImportFrom) and node.module in ("typing", "collections.abc"):
                imports |= {a.name: f"from {node.module} import {a.name}" for a in node.names}
            elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign):
                # An assignment may define several names.
                targets = ast.walk(node.targets[0]) if isinstance(node, ast.Assign) else ()
                names = [one.id for one in targets if isinstance(one, ast.Name)]
                for name in names if isinstance(node, ast.Assign) else [node.name]:
                    sources[name] = ast.get_source_segment(text, node) or ""
                    uses[name] = {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}
    while more := set().union(*(uses.get(name, ()) for name in wanted)) - wanted:
        wanted = wanted | more
    lines = [line for name, line in imports.items() if name in wanted]
    lines.sort(key=lambda line: (line.startswith("from"), line))
    return lines, list(dict.fromkeys(text for name, text in sources.items() if name in wanted))
