import copy

import pytest

from chaos.protocol import Answer, Choice, ServerError, ToolCall, Usage
from tests.protocol.build import DONE, RESPONSES, STREAM, found, read, token

THOUGHT = {"type": "reasoning", "id": "r", "content": [{"text": "hm"}]}
MESSAGE = {"type": "message", "id": "m", "content": [{"text": "Hi"}]}
CALL = {"type": "function_call", "id": "f", "call_id": "c", "name": "f", "arguments": "{}"}
FINAL = {
    "id": "one",
    "status": "completed",
    "output": [THOUGHT, MESSAGE, CALL],
    "usage": {"input_tokens": 5, "output_tokens": 4, "total_tokens": 9},
}
ANSWER = Answer(
    [Choice("Hi", "hm", [ToolCall("c", "f", "{}")], "tool_calls")], Usage(5, 4), id="one"
)
BODY = {"tools": [{"type": "function", "name": "f"}], "tool_choice": "required"}
LOGPROBS = {"include": ["message.output_text.logprobs"]}


def event(kind, index=None, **fields):
    if index is not None:
        fields["output_index"] = index
        if "item" not in fields:
            fields["item_id"] = "rmf"[index]
    return {"type": f"response.{kind}", **fields}


EVENTS = {
    "created": event("created", response={"id": "one"}),
    "thought+": event("output_item.added", 0, item=THOUGHT | {"content": []}),
    "hm": event("reasoning_text.delta", 0, delta="hm"),
    "thought=": event("reasoning_text.done", 0, text="hm"),
    "thought-": event("output_item.done", 0, item=THOUGHT),
    "message+": event("output_item.added", 1, item=MESSAGE | {"content": []}),
    "part+": event("content_part.added", 1),
    "H": event("output_text.delta", 1, delta="H"),
    "i": event("output_text.delta", 1, delta="i"),
    "message=": event("output_text.done", 1, text="Hi"),
    "part-": event("content_part.done", 1),
    "message-": event("output_item.done", 1, item=MESSAGE),
    "call+": event("output_item.added", 2, item=CALL | {"arguments": ""}),
    "{}": event("function_call_arguments.delta", 2, delta="{}"),
    "call=": event("function_call_arguments.done", 2, arguments="{}"),
    "call-": event("output_item.done", 2, item=CALL),
    "end": event("completed", response=FINAL),
}


def events(*, drop=None, change=None, after=None):
    """The correct events, numbered after dropping one, changing fields or repeating one."""
    kept = []
    for name, each in EVENTS.items():
        if name != drop:
            kept.append(each | (change or {}).get(name, {}))
        if name in (after or {}):
            kept.append(EVENTS[after[name]])
    return [{"sequence_number": number} | each for number, each in enumerate(kept)]


def ending(**fields):
    return events(change={"end": {"response": FINAL | fields}})


def test_stream_and_plain_body_agree():
    streamed, plain = read(RESPONSES, STREAM | BODY, *events()), read(RESPONSES, BODY, FINAL)
    for reader in (streamed, plain):
        assert (found(reader), reader.answer()) == ([], ANSWER)
        assert (reader.done, reader.response_id) == (True, "one")
    assert streamed.token_times == [2.0, 7.0, 8.0, 13.0]


def test_answer_half_way():
    reader = read(RESPONSES, STREAM, *events()[:14], finish=False)
    assert reader.answer() == Answer([Choice("Hi", "hm", [ToolCall("c", "f", "{}")])], id="one")
    assert reader.in_tool_call
    assert not read(RESPONSES, STREAM, *events()[:9], finish=False).in_tool_call


BROKEN = [
    ("created-not-first", events(drop="created")),
    ("created-again", events(after={"created": "created"})),
    ("sequence-gap", events()[:7] + events()[8:]),
    ("sequence-backwards", events()[:8] + events()[7:]),
    ("item-not-added", events(drop="message+")),
    ("item-added-twice", events(after={"H": "message+"})),
    ("item-not-closed", events(drop="call-")),
    ("item-changed", events(change={"call-": {"item": CALL | {"call_id": "d"}}})),
    ("part-not-closed", events(drop="part-")),
    ("output-index-reused", events(change={"call+": {"output_index": 1}})),
    ("output-index-changed", events(change={"H": {"output_index": 0}})),
    ("event-after-item-done", events(after={"message-": "H"})),
    ("delta-outside-part", events(change={"i": {"content_index": 1}})),
    ("delta-after-done", events(after={"message=": "H"})),
    ("text-deltas-differ", events(drop="H")),
    ("text-deltas-differ", events(change={"message-": {"item": MESSAGE | {"content": []}}})),
    ("reasoning-deltas-differ", events(after={"hm": "hm"})),
    ("arguments-deltas-differ", events(after={"{}": "{}"})),
    ("terminal-missing", events()[:9]),
    ("event-after-terminal", events(after={"end": "end"})),
    ("status-not-final", ending(status="in_progress")),
    ("final-text-differs", ending(output=[CALL])),
    ("final-calls-differ", ending(output=[MESSAGE])),
    ("final-call-ids-differ", ending(output=[MESSAGE, CALL | {"call_id": "d"}])),
    ("name-differs-from-type", [b"event: response.other\n", *events()]),
]


@pytest.mark.parametrize(("detail", "stream"), BROKEN, ids=[case[0] for case in BROKEN])
def test_one_cause_is_one_violation(detail, stream):
    assert found(read(RESPONSES, STREAM | BODY, *stream)) == [f"responses-events/{detail}"]


def test_checks_shared_with_the_other_apis():
    def check(stream, **body):
        return found(read(RESPONSES, STREAM | BODY | body, *stream))

    assert check(ending(id="two")) == ["stream-id/id-changed"]
    assert check(ending(usage=None)) == ["usage/missing"]
    assert check(events(), max_output_tokens=3) == ["usage/over-max-tokens"]
    assert check(events(), **LOGPROBS) == ["logprobs/missing-in-responses"]
    positive = events(change={"H": {"logprobs": [token("H", 2.0)]}})
    assert check(positive, **LOGPROBS) == ["logprobs/above-zero"]
    strict = {"type": "function", "name": "f", "strict": True, "parameters": {"required": ["n"]}}
    assert check(events(), tools=[strict]) == ["tool-calls/arguments-break-schema"]


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("hmHi", []),
        ("i", []),
        ("hmHo", ["text-leak/text-without-tokens"]),
        ("hmHi!", ["logprobs/more-than-usage-in-responses"]),
    ],
)
def test_logprobs_of_a_plain_body(tokens, expected):
    final = copy.deepcopy(FINAL)
    final["output"][1]["content"][0]["logprobs"] = [token(text) for text in tokens]
    assert found(read(RESPONSES, LOGPROBS, final)) == expected


def test_servers_that_number_nothing_and_gateways_that_add_done():
    bare = [{k: v for k, v in each.items() if k != "output_index"} for each in EVENTS.values()]
    assert found(read(RESPONSES, STREAM, *bare[:3], {"type": "keepalive"}, *bare[3:], DONE)) == []


def test_builtin_calls_are_counted_and_get_a_budget_per_turn():
    output = [{"type": "code_interpreter_call"}, {"type": "mcp_call", "arguments": "1"}, MESSAGE]
    body = {"tools": [{"type": "code_interpreter"}], "max_output_tokens": 2}
    reader = read(RESPONSES, body, FINAL | {"output": output})
    assert (found(reader), reader.answer().builtin_calls) == ([], 2)
    assert reader.answer().choices[0].finish_reason == "stop"


def test_incomplete_response_may_cut_a_call():
    final = FINAL | {"status": "incomplete", "output": [CALL | {"arguments": "{"}]}
    reader = read(RESPONSES, BODY, final)
    assert (found(reader), reader.answer().choices[0].finish_reason) == ([], "length")


def test_background_response_is_still_queued():
    assert found(read(RESPONSES, {"background": True}, {"id": "one", "status": "queued"})) == []


FAILURE = {"code": "server_error", "message": "no"}


@pytest.mark.parametrize(
    "last",
    [
        {"type": "error", **FAILURE},
        {"error": FAILURE},
        event("failed", response={"id": "one", "status": "failed", "error": FAILURE}),
    ],
)
def test_failure_is_an_error_and_no_violation(last):
    reader = read(RESPONSES, STREAM, *events()[:8], last | {"sequence_number": 8})
    assert (reader.error, found(reader)) == (ServerError(None, "server_error", "no"), [])


def test_a_builtin_call_counts_though_only_the_stream_shows_it():
    call = {"type": "code_interpreter_call", "id": "p"}
    steps = [event(f"output_item.{step}", 3, item=call) for step in ("added", "done")]
    stream = [*list(EVENTS.values())[:-1], *steps, EVENTS["end"]]
    reader = read(RESPONSES, STREAM | BODY, *stream)
    assert (found(reader), reader.answer().builtin_calls) == ([], 1)
