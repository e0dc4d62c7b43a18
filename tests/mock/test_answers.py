"""Correct output, judged by the project's own readers."""

import json

import pytest

from chaos.mock.options import QUIRKS
from tests.mock.harness import (
    CHAT,
    COMPLETIONS,
    RESPONSES,
    STREAM,
    TOOLS,
    WEATHER,
    chat,
    in_thread,
)

LOGPROBS = {"logprobs": True, "top_logprobs": 3}
FUNCTIONS = {"tools": [{"type": "function", **WEATHER}]}
NAMED = {"type": "function", "function": {"name": "weather"}}
REQUESTS = [
    (CHAT, chat()),
    (CHAT, chat(n=3, seed=4, **LOGPROBS)),
    (CHAT, chat(logprobs=True, top_logprobs=0, max_completion_tokens=1)),
    (CHAT, chat(stop=[" the", "e r"], min_tokens=3, **LOGPROBS)),
    (CHAT, chat(ignore_eos=True, max_tokens=150, reasoning_effort="low", **LOGPROBS)),
    (CHAT, chat(n=3, **TOOLS, **LOGPROBS)),
    (CHAT, chat(tool_choice="required", parallel_tool_calls=False, **TOOLS)),
    (CHAT, chat(tool_choice=NAMED, **TOOLS)),
    (CHAT, chat(max_tokens=5, **TOOLS, **LOGPROBS)),
    (CHAT, chat(tools=[{"type": "function", "function": {"name": "now"}}])),
    (COMPLETIONS, {"prompt": "naïve 世界", "logprobs": 5, "echo": True}),
    (COMPLETIONS, {"prompt": "Score this", "logprobs": 0, "echo": True, "max_tokens": 0}),
    (
        COMPLETIONS,
        {"prompt": ["One", "Two"], "n": 2, "logprobs": 2, "stop": " a", "max_tokens": 60},
    ),
    (COMPLETIONS, {"prompt": [[5, 6], [7]], "logprobs": 1, "max_tokens": 200}),
    (RESPONSES, {"input": "Hi", "include": ["message.output_text.logprobs"], "top_logprobs": 2}),
    (RESPONSES, {"input": "Hi", "reasoning": {"effort": "low"}, "max_output_tokens": 20}),
    (RESPONSES, {"input": "Hi", "reasoning": {"effort": "low"}, **FUNCTIONS}),
    (RESPONSES, {"input": "Hi", "max_output_tokens": 4, **FUNCTIONS}),
]


def said(answer):
    return [
        (c.text, c.reasoning, [(t.name, t.arguments) for t in c.tool_calls], c.finish_reason)
        for c in answer.choices
    ], answer.usage


@pytest.mark.parametrize(("path", "body"), REQUESTS)
def test_streamed_and_whole_replies_are_correct_and_equal(mock, path, body):
    whole = mock.answer(path, body)
    assert whole.usage.completion_tokens > 0
    assert said(mock.answer(path, body | STREAM)) == said(whole)
    running = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
    assert said(mock.answer(path, body | STREAM | running)) == said(whole)


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_quirk_changes_the_wire_and_not_the_answer(mock, quirk):
    marks = {"crlf": b"\r\n\r\ndata", "comments": b"\n: keep-alive\n"}
    with in_thread(quirk=[quirk]) as odd:
        for path, body in (REQUESTS[3], REQUESTS[7], REQUESTS[10], REQUESTS[16]):
            assert said(odd.answer(path, body | STREAM)) == said(mock.answer(path, body))
        body = {"prompt": "Hi", "max_tokens": 6, "stream": True}
        with odd.open(COMPLETIONS, body) as response:
            assert response.chunked is not (quirk == "close-delimited")
            first = response.read1()
            data = first + response.read()
    assert (len(first) < 50) is (quirk == "tiny-writes")
    assert data.count(b"data: {") == (2 if quirk == "multi-token-chunks" else 6)
    assert [name for name, mark in marks.items() if mark in data] == [quirk] * (quirk in marks)


def test_the_seed_matters_unless_sampling_is_greedy(mock):
    assert mock.text(CHAT, chat(seed=1)) != mock.text(CHAT, chat(seed=2))
    greedy = {mock.text(CHAT, chat(seed=seed, temperature=0)) for seed in (1, 2)}
    assert len(greedy) == 1


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Repeat this word 3 times: kestrel0123456789", " ".join(["kestrel0123456789"] * 3)),
        ("Intro.\nrepeat the word 'fig' 2 times.", "fig fig"),
        ("Repeat this word: fig.", "fig"),
    ],
)
def test_it_repeats_a_word(mock, prompt, expected):
    assert mock.text(CHAT, chat(prompt)) == expected


def test_limits_and_stop_strings(mock):
    def run(**fields):
        answer = mock.answer(CHAT, chat("Repeat this word 3 times: fig", **fields))
        [choice] = answer.choices
        return choice.text, choice.finish_reason, answer.usage.completion_tokens

    assert run(max_tokens=2) == ("fig fig", "length", 2)
    assert run(stop="g f") == ("fi", "stop", 2)
    assert run(stop="g f", include_stop_str_in_output=True) == ("fig f", "stop", 2)
    assert run(stop="g f", min_tokens=2) == ("fig fi", "stop", 3)
    assert run(min_tokens=9)[1:] == ("stop", 10)
    assert run(ignore_eos=True, max_tokens=9)[1:] == ("length", 9)


def test_a_tool_result_is_followed_by_text(mock):
    [call, *_] = mock.answer(CHAT, chat(**TOOLS)).choices[0].tool_calls
    body = chat(**TOOLS)
    body["messages"].append({"role": "tool", "tool_call_id": call.id, "content": "Rain"})
    items = [{"type": "function_call_output", "call_id": call.id, "output": "Rain"}]
    for path, request in ((CHAT, body), (RESPONSES, {"input": items, **FUNCTIONS})):
        [choice] = mock.answer(path, request).choices
        assert choice.text
        assert not choice.tool_calls


def test_request_id_and_prompt_logprobs(mock):
    body = {"prompt": "one two three", "prompt_logprobs": 2}
    reply = json.loads(mock.send(COMPLETIONS, body, {"X-Request-Id": "mine"})[1])
    assert reply["id"] == "cmpl-mine"
    assert [each and len(each) for each in reply["choices"][0]["prompt_logprobs"]] == [None, 2, 2]
