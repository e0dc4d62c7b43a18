"""How a script tells that the defect shows. Each docstring is what a sound server does."""

from __future__ import annotations

import hashlib
import json
import re
import time
from typing import Any, NamedTuple

from chaos.repro.standalone.answers import (
    all_choices,
    asked,
    choices,
    documents,
    is_json,
    payloads,
    usage,
    whole,
)
from chaos.repro.standalone.client import ReceivedReply, gives_a_token, send


class Seen(NamedTuple):
    url: str
    model: str
    replies: list[ReceivedReply]
    # What the server logged meanwhile, and the text that the script was made to look for.
    log: str
    expected: str
    metrics_before: str = ""
    # By path, the requests that tell whether the server lives.
    plainest: dict[str, Any] = {}


def server_is_lost(seen: Seen) -> bool:
    """The server still gives a token afterwards."""
    # It may take a moment to fall, and a supervisor may soon bring it back.
    for _ in range(5):
        if not gives_a_token(seen.url, seen.model, seen.plainest):
            return True
        time.sleep(0.25)
    return False


def server_logs_it(seen: Seen) -> bool:
    """The server logs no such traceback."""
    return seen.expected in seen.log


def server_holds_on(seen: Seen) -> bool:
    """The server lets go of a request whose client has left."""
    time.sleep(2)
    gives_a_token(seen.url, seen.model, seen.plainest)
    metrics = send(seen.url, {"path": "/metrics"}).data.decode()
    gauges = r"^vllm:(?:num_requests_running|kv_cache_usage_perc)(?:\{.*\})? (\S+)"
    before, after = (re.findall(gauges, text, re.M) for text in (seen.metrics_before, metrics))
    if not after:
        raise LookupError("The server has no vLLM gauges at /metrics.")
    return any(float(new) > float(old) + 0.005 for old, new in zip(before, after))


def status_is_wrong(seen: Seen) -> bool:
    """A valid request is answered, and an invalid one is refused with a 4xx."""
    return any(str(reply.status) == seen.expected for reply in seen.replies)


def stream_has_an_error(seen: Seen) -> bool:
    """A stream that began with status 200 holds no error."""
    streams = [reply for reply in seen.replies if reply.status == 200]
    events = [one for reply in streams for one in documents(reply)]
    return any(e.get("error") or e.get("type") in ("error", "response.failed") for e in events)


def server_has_an_error(seen: Seen) -> bool:
    """Invalid input is refused with a 4xx."""
    events = [one for reply in seen.replies if reply.status == 200 for one in documents(reply)]
    errors = [one["error"] for one in events if isinstance(one.get("error"), dict)]
    codes = [reply.status for reply in seen.replies] + [error.get("code") for error in errors]
    has_failed = any(one.get("type") in ("error", "response.failed") for one in events)
    return has_failed or any(str(code).startswith("5") for code in codes)


def connection_is_cut(seen: Seen) -> bool:
    """The response ends before its connection does."""
    return any(reply.end == "cut" for reply in seen.replies)


def request_stalls(seen: Seen) -> bool:
    """The request goes on to its end."""
    return any(reply.end == "timeout" for reply in seen.replies)


def event_is_malformed(seen: Seen) -> bool:
    """Every event is JSON."""
    found = [payload for reply in whole(seen.replies) for payload in payloads(reply)]
    return any(payload != b"[DONE]" and not is_json(payload) for payload in found)


def line_is_stray(seen: Seen) -> bool:
    """Every line of a stream is a field of an event, or a comment."""
    streams = [reply.data for reply in whole(seen.replies) if asked(reply).get("stream")]
    lines = [line for data in streams for line in data.splitlines() if line]
    return not all(re.match(rb"(data|event|id|retry|):", line) for line in lines)


def id_changes(seen: Seen) -> bool:
    """All events of a response carry one id."""
    return any(len({e["id"] for e in documents(r) if "id" in e}) > 1 for r in seen.replies)


def choices_are_wrong(seen: Seen) -> bool:
    """Every requested choice appears, and no other."""
    for reply in whole(seen.replies):
        prompt = asked(reply).get("prompt")
        prompts = len(prompt) if isinstance(prompt, list) and not isinstance(prompt[0], int) else 1
        if set(choices(reply)) != set(range(prompts * asked(reply).get("n", 1))):
            return True
    return False


def finish_reason_is_wrong(seen: Seen) -> bool:
    """Each choice ends exactly once, for a known reason."""
    known = ("stop", "length", "tool_calls", "content_filter", "abort", "repetition")
    return any(
        len(c.endings) != 1 or c.endings[0] not in known for _, c in all_choices(seen.replies)
    )


def done_is_wrong(seen: Seen) -> bool:
    """A stream ends with one [DONE]."""
    streams = [payloads(reply) for reply in whole(seen.replies) if asked(reply).get("stream")]
    return any(found.count(b"[DONE]") != 1 or found[-1] != b"[DONE]" for found in streams)


def logprob_is_wrong(seen: Seen) -> bool:
    """Every logprob is a finite number that is not above 0."""
    scored = [c.logprobs[bool(body.get("echo")) :] for body, c in all_choices(seen.replies)]
    return any(v is None or not float("-inf") < v <= 1e-3 for values in scored for v in values)


def logprobs_are_miscounted(seen: Seen) -> bool:
    """There is one logprob for each token."""
    for reply in whole(seen.replies):
        count = sum(len(choice.logprobs) for choice in choices(reply).values())
        total = usage(reply).get(
            "total_tokens" if asked(reply).get("echo") else "completion_tokens"
        )
        if asked(reply).get("logprobs") not in (None, False) and count != (total or count or 1):
            return True
    return False


def usage_is_wrong(seen: Seen) -> bool:
    """Usage is there, adds up, and respects the token limit."""
    for reply in whole(seen.replies):
        used = usage(reply)
        prompt = used.get("prompt_tokens", used.get("input_tokens", -1))
        made = used.get("completion_tokens", used.get("output_tokens", -1))
        body = asked(reply)
        if not used and body.get("stream") and not body.get("stream_options"):
            continue
        if not used and documents(reply)[-1].get("status") in ("queued", "cancelled"):
            continue
        limits = ("max_completion_tokens", "max_output_tokens", "max_tokens")
        most = next(filter(None, map(body.get, limits)), made) * max(1, len(choices(reply)))
        if prompt < 0 or not 0 < made <= most or used["total_tokens"] != prompt + made:
            return True
    return False


def tool_call_is_broken(seen: Seen) -> bool:
    """A tool call has one id, the name of an offered tool, and arguments that are JSON."""
    for body, choice in all_choices(seen.replies):
        names = [[tool["function"]["name"]] for tool in body.get("tools", [])]
        ids = [tuple(call["id"]) for call in choice.calls.values()]
        for call in choice.calls.values():
            is_whole = choice.endings == ["length"] or is_json("".join(call.get("arguments", [])))
            if len(call["id"]) != 1 or call.get("name") not in names or not is_whole:
                return True
        if len(set(ids)) < len(ids):
            return True
    return False


def events_are_out_of_order(seen: Seen) -> bool:
    """The events of a Response are numbered in turn, close every item, and end once."""
    for reply in whole(seen.replies):
        events = documents(reply)
        kinds = [str(event.get("type")).rpartition("response.")[2] for event in events]
        numbers = [event.get("sequence_number") for event in events]
        ends = [kind for kind in kinds if kind in ("completed", "incomplete", "failed")]
        is_closed = kinds.count("output_item.added") == kinds.count("output_item.done")
        first = asked(reply).get("starting_after", -1) + 1
        is_sound = numbers == list(range(first, first + len(events))) and ends == kinds[-1:]
        is_begun = first > 0 or kinds[:1] == ["created"]
        if asked(reply).get("stream") and not (is_sound and is_closed and is_begun):
            return True
    return False


def text_has_no_tokens(seen: Seen) -> bool:
    """The answer's own tokens spell its text."""
    for _, choice in all_choices(seen.replies):
        supply = iter("".join(choice.tokens))
        letters = re.findall("[0-9A-Za-z]", choice.reasoning + choice.text)
        if choice.tokens and not all(letter in supply for letter in letters):
            return True
    return False


def answer_has_foreign_text(seen: Seen) -> bool:
    """No answer holds the marker of another request."""
    marker = re.compile("zq[0-9a-z]{24}")
    sent = {found for reply in seen.replies for found in marker.findall(reply.request["body"])}
    for body, choice in all_choices(seen.replies):
        foreign = sent - set(marker.findall(json.dumps(body)))
        calls = ["".join(pieces) for call in choice.calls.values() for pieces in call.values()]
        said = " ".join([choice.reasoning, choice.text, "".join(choice.tokens), *calls])
        if any(found in said for found in foreign):
            return True
    return False


def reply_has_foreign_text(seen: Seen) -> bool:
    """No answer holds the marker of another request."""
    marker = re.compile("zq[0-9a-z]{24}")
    sent = {found for reply in seen.replies for found in marker.findall(reply.request["body"])}
    # One that names an earlier reply may repeat that one's marker.
    for reply in (reply for reply in seen.replies if "previous_id" not in reply.request):
        pieces = re.findall(rb'"(?:delta|text|thinking|partial_json)": ?"([^"]*)', reply.data)
        said = (b"".join(pieces) + reply.data).decode(errors="replace")
        if any(found in said for found in sent - set(marker.findall(reply.request["body"]))):
            return True
    return False


def answers_differ(seen: Seen) -> bool:
    """The same request gets the same answer, streamed or not, and again after an abort."""

    def meaning(reply: ReceivedReply) -> Any:
        said = sorted(choices(reply).items())
        calls = [[c.get("name", []) for c in one.calls.values()] for _, one in said]
        return calls, [(one.text.split(), one.reasoning.split(), one.endings) for _, one in said]

    meanings = [meaning(reply) for reply in whole(seen.replies)]
    return any(one != meanings[0] for one in meanings)


def prompt_tokens_differ(seen: Seen) -> bool:
    """The same prompt counts as many tokens, streamed or not."""
    return len({usage(reply).get("prompt_tokens") for reply in whole(seen.replies)} - {None}) > 1


def echo_is_wrong(seen: Seen) -> bool:
    """An echo starts with its prompt."""
    for body, choice in all_choices(seen.replies):
        prompts = body.get("prompt") if body.get("echo") else ""
        prompts = [prompts] if isinstance(prompts, str) else prompts
        if isinstance(prompts[0], str) and not choice.text.startswith(tuple(prompts)):
            return True
    return False


def min_tokens_is_ignored(seen: Seen) -> bool:
    """An answer has at least min_tokens tokens."""
    for reply in whole(seen.replies):
        least = asked(reply).get("min_tokens", 0) * len(choices(reply))
        if usage(reply).get("completion_tokens", least) < least:
            return True
    return False


def stop_is_ignored(seen: Seen) -> bool:
    """The text ends before its stop string."""
    for body, choice in all_choices(seen.replies):
        stops = body.get("stop", [])
        if any(stop in choice.text for stop in ([stops] if isinstance(stops, str) else stops)):
            return True
    return False


def answer_is_not_json(seen: Seen) -> bool:
    """An answer that is bound to JSON, and ends by itself, is JSON."""
    return any(c.endings == ["stop"] and not is_json(c.text) for _, c in all_choices(seen.replies))


def fingerprint(replies: list[ReceivedReply]) -> str:
    """Of what was answered, without ids and times."""
    ids = (
        rb'"(created|created_at|system_fingerprint|completed_at)": ?[^,}]*|"[\w-]*[-_][0-9a-f]{8,}"'
    )
    text = b"".join(re.sub(ids, b"", bytes(one.data)) for one in replies if one.end != "left")
    return hashlib.sha256(text).hexdigest()[:16]


def answer_is_the_recorded_one(seen: Seen) -> bool:
    """The answer differs from the wrong one that was recorded with this model."""
    print(f"Fingerprint: {fingerprint(seen.replies)}")
    return fingerprint(seen.replies) == seen.expected
