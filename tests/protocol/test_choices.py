import math

import pytest

from chaos.protocol import Answer, Choice, Usage
from tests.protocol.build import (
    CHAT,
    COMPLETIONS,
    COUNTED,
    DONE,
    STREAM,
    chunk,
    completion,
    found,
    read,
    usage,
)

A, END = chunk("a"), chunk("b", "stop")
RUNNING = STREAM | {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}


def counting(event, generated):
    return event | {"usage": usage(generated)["usage"]}


BROKEN = [
    ("stream-id/id-changed", STREAM, [A, END | {"id": "two"}, END, DONE]),
    ("choice-index/out-of-range", STREAM, [A, chunk("b", "stop", index=1), DONE]),
    ("choice-index/out-of-range", STREAM | {"n": "x"}, [chunk("b", "stop", index=-1), DONE]),
    ("choice-index/choice-missing", STREAM | {"n": 2}, [END, DONE]),
    ("choice-index/choice-missing", STREAM, [DONE]),
    ("finish-reason/missing", COUNTED, [A, DONE]),
    ("finish-reason/repeated", STREAM, [END, END, DONE]),
    ("finish-reason/output-after-finish", STREAM, [END, A, DONE]),
    ("finish-reason/unknown", STREAM, [chunk("a", "bored"), DONE]),
    ("done-marker/missing", STREAM, [END]),
    ("done-marker/truncated", COUNTED, [A]),
    ("done-marker/truncated", STREAM, []),
    ("done-marker/repeated", STREAM, [END, DONE, DONE]),
    ("done-marker/data-after-done", STREAM, [A, DONE, END, DONE]),
    ("usage/missing", COUNTED, [END, DONE]),
    ("usage/wrong-total", COUNTED, [END, usage(1, total=9), DONE]),
    ("usage/negative", COUNTED, [END, usage(-1), DONE]),
    ("usage/zero-despite-output", COUNTED, [END, usage(0), DONE]),
    ("usage/over-max-tokens", COUNTED | {"max_tokens": 2}, [END, usage(3), DONE]),
    ("usage/over-max-tokens", STREAM | {"max_tokens": "1"}, [chunk("", "stop", tokens="ab"), DONE]),
    ("usage/running-count-fell", RUNNING, [counting(A, 2), counting(END, 1), usage(1), DONE]),
    (
        "usage/missing",
        RUNNING | {"n": 2},
        [counting(A, 1), counting(END, 2), counting(chunk("b", "stop", index=1), 1), DONE],
    ),
]


@pytest.mark.parametrize(("expected", "body", "events"), BROKEN, ids=[case[0] for case in BROKEN])
def test_one_cause_is_one_violation(expected, body, events):
    assert found(read(CHAT, body, *events)) == [expected]


LEGAL = {
    "abort": (STREAM, [chunk("", "abort"), DONE]),
    "repetition": (STREAM, [chunk("a", "repetition"), DONE]),
    "empty-reason": (STREAM, [chunk("a", ""), END, DONE]),
    "usage-not-requested": (STREAM, [END, usage(1), DONE]),
    "usage-with-the-finish": (COUNTED, [counting(END, 1), DONE]),
    "usage-with-an-empty-choice": (COUNTED, [END, counting(chunk(), 1), DONE]),
    "gateway-preamble": (STREAM, [{"id": "", "choices": []}, END, DONE]),
    "short-of-context": (COUNTED | {"max_tokens": 9}, [chunk("a", "length"), usage(1), DONE]),
    "newer-limit-wins": (
        COUNTED | {"max_tokens": 1, "max_completion_tokens": 2},
        [END, usage(2), DONE],
    ),
    "limit-is-per-choice": (
        RUNNING | {"n": 2.0, "max_tokens": 2},
        [counting(END, 2), counting(chunk("b", "stop", index=1), 1), usage(3), DONE],
    ),
    "fewer-beams": (STREAM | {"n": 3, "use_beam_search": True}, [END, DONE]),
    "stream-as-text": ({"stream": "true"}, [END, DONE]),
}


@pytest.mark.parametrize("name", LEGAL)
def test_legal_oddity_passes(name):
    body, events = LEGAL[name]
    assert found(read(CHAT, body, *events)) == []


@pytest.mark.parametrize("value", [0, -1, "x", 2**70, math.nan, math.inf, [], {}, "1e999"])
def test_nonsense_in_the_request_demands_nothing(value):
    body = COUNTED | dict.fromkeys(["n", "max_tokens", "top_logprobs", "tools"], value)
    assert found(read(CHAT, body, END, usage(7), DONE)) == []


def test_only_output_is_progress():
    role = chunk(delta={"role": "assistant", "content": ""})
    thought = chunk(delta={"reasoning": "hm"})
    older_thought = chunk(delta={"reasoning_content": "m"})
    held = chunk(tokens=["<"])
    events = [role, b": ping\n\n", thought, older_thought, held, chunk(""), A]
    reader = read(CHAT, STREAM, *events, finish=False)
    assert reader.token_times == [2.0, 3.0, 4.0, 6.0]
    assert (reader.chunks, reader.done, reader.response_id) == (6, False, "one")
    assert reader.answer() == Answer([Choice("a", "hmm", [], None, ["<"])], None)


def whole(*choices, generated=2):
    parts = [
        {"index": index, "message": {"content": "a"}, "finish_reason": reason}
        for index, reason in choices
    ]
    return usage(generated) | {"choices": parts}


def test_plain_body_gives_the_same_answer():
    reader = read(CHAT, {"n": 2}, whole((1, "length"), (0, "stop")))
    choices = [Choice("a", finish_reason="stop"), Choice("a", finish_reason="length")]
    assert reader.answer() == Answer(choices, Usage(5, 2))
    assert (found(reader), reader.done, reader.chunks, reader.token_times) == ([], True, 1, [0.0])


@pytest.mark.parametrize(
    ("expected", "body"),
    [
        ("choice-index/duplicate", whole((0, "stop"), (0, "stop"))),
        ("choice-index/choice-missing", whole((0, "stop"))),
        ("finish-reason/missing", whole((0, "stop"), (1, None))),
        ("usage/missing", whole((0, "stop"), (1, "stop")) | {"usage": None}),
        ("chunk-shape/invalid-json", b""),
    ],
)
def test_plain_body_gets_the_same_checks(expected, body):
    assert found(read(CHAT, {"n": 2}, body)) == [expected]


@pytest.mark.parametrize(
    ("prompt", "choices"), [("a", 2), ([1, 2, 3], 2), (["a", "b"], 4), ([[1], [2], [3]], 6)]
)
def test_each_prompt_has_its_own_choices(prompt, choices):
    events = [completion("a", "stop", index=index) for index in range(choices + 1)]
    body = STREAM | {"prompt": prompt, "n": 2}
    assert found(read(COMPLETIONS, body, *events[:-1], DONE)) == []
    assert found(read(COMPLETIONS, body, *events, DONE)) == ["choice-index/out-of-range"]


def test_usage_on_each_last_chunk_is_final_where_running_usage_is_ignored():
    stream = [A, counting(END, 2), counting(chunk("b", "stop", index=1), 1), DONE]
    assert found(read(CHAT, RUNNING | {"n": 2}, *stream)) == []
