"""What counts as a flaw of one answer, and which requests have a say in their answers."""

from itertools import count

import pytest

from chaos.protocol import Answer, Choice, ToolCall, Usage
from chaos.wire import Attempt
from chaos.workloads.answer_flaws import AnswerMarker
from chaos.workloads.chat import Chat
from chaos.workloads.own import Own

PROSE = "The river ran past the mill, and nobody minded it much."
WORD = "zq1a2b3c4d5e6f7g8h9i0j1k2l"
TOOLS = {"tools": [{"type": "function"}]}
_numbers = count()


def mark(text="", body=(), *, marker=None, workload=Chat, word="", name="", tokens=30, **choice):
    number = next(_numbers)
    attempt = Attempt(name or f"1-0-{number}-0", workload.name, "chat", 0, 0, 0, "complete")
    body = {"messages": [f"Prompt {number}"], "max_tokens": 96, **dict(body)}
    answer = Answer([Choice(text, **{"finish_reason": "stop"} | choice)], Usage(9, tokens))
    return (marker or AnswerMarker()).mark(workload, attempt, body, answer, word)


def flaw(*args, **fields):
    marks = mark(*args, **fields)
    return marks and marks.flaw


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "empty"),
        ("\n \n" * 30, "empty"),
        ("!!!!", "degenerate"),
        ("!" * 160, "degenerate"),
        ("的" * 24, "degenerate"),
        ("It began well" + " the end" * 20, "degenerate"),
        ("Hello" + "\n" * 100, "degenerate"),
        ("Yes", "one-token"),
        (f"{PROSE} " * 5, "looping"),
        (PROSE, None),
        ("从前有一座山。", None),
        (" river< river< river< river<", None),
    ],
)
def test_text_and_reasoning_alike(text, expected):
    assert flaw(text) == flaw(reasoning=text) == expected


def test_one_token_is_known_by_its_count_too():
    assert flaw("从前", tokens=2) == "one-token"


@pytest.mark.parametrize(
    "body",
    [
        {"structured_outputs": {"regex": "!+"}},
        {"response_format": {"type": "json_object"}},
        {"text": {"format": {"type": "json_schema"}}},
        {"tool_choice": "required"},
        {"tool_choice": {"type": "function"}},
        {"logit_bias": {"0": 100}},
        {"allowed_token_ids": [0]},
        {"ignore_eos": True},
        {"echo": True},
        {"repetition_penalty": 0.8},
        {"frequency_penalty": -2},
    ],
    ids=str,
)
def test_an_answer_that_the_request_steered_is_not_judged(body):
    assert mark("!!!!", body) is None


@pytest.mark.parametrize(
    "body",
    [{"stop": ["\n"]}, {"max_tokens": 1}, {"include_reasoning": False}, {"prompt": [[1, 2]]}],
    ids=str,
)
def test_what_may_shorten_an_answer_excuses_only_shortness(body):
    assert [flaw(text, body) for text in ("", "Yes", "!!!!")] == [None, None, "degenerate"]


def test_a_call_is_an_answer_and_an_unfinished_one_is_not_judged():
    assert mark("", TOOLS, tool_calls=[ToolCall("1", "f", "{}")]).passed == ["empty", "degenerate"]
    assert mark("", TOOLS, finish_reason="length") is None
    assert flaw("", TOOLS) == flaw("", finish_reason="length") == "empty"


def test_identical_means_to_another_prompt_and_not_just_in_its_first_words():
    marker, again = AnswerMarker(), {"messages": ["Again"]}
    assert [flaw(PROSE, again, marker=marker) for _ in range(2)] == [None, None]
    assert flaw(PROSE, marker=marker) == "identical"
    assert flaw(PROSE, marker=marker, finish_reason="length") is None


def test_a_session_that_asks_twice_counts_once():
    marker, body = AnswerMarker(), {"messages": ["Twin"]}
    flaws = [flaw("", body, marker=marker, name=name) for name in ("1-0-7-0", "1-0-7-1", "1-0-8-0")]
    assert flaws == ["empty", None, "empty"]


def test_an_order_is_judged_only_with_room_to_obey_it():
    assert "disobeyed" in mark(f"Sure: {WORD[:9].upper()}", word=WORD).passed
    assert flaw(f"{WORD} " * 20, word=WORD) is None
    assert flaw(PROSE, word=WORD) == "disobeyed"
    assert flaw(PROSE, {"max_tokens": 24}, word=WORD) is None


def test_no_answer_to_a_users_own_prompt_is_quoted():
    assert (mark("Yes").example, mark("Yes", workload=Own).example) == ("Yes", "")


@pytest.mark.parametrize("value", [None, True, -1, 1e400, "x", [None], {"type": []}])
def test_a_body_may_hold_anything(value):
    fields = ("max_tokens", "prompt", "text", "response_format", "repetition_penalty", "stop")
    assert {flaw(PROSE, {field: value}) for field in fields} == {None}
