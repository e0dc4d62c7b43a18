"""Tokens against what the request allows, and the logprobs of the prompt."""

import pytest

from chaos.protocol.token_rules import NO_PENALTIES
from tests.protocol.build import CHAT, COMPLETIONS, DONE, STREAM, chunk, found, read, token

GREEDY = {"temperature": 0, **NO_PENALTIES}
TOP_2 = {"temperature": 1, "top_k": 2, **NO_PENALTIES}


def on_both_apis(body, own, *others, **traits):
    top = (own, *others)
    event = chunk("a", "stop", tokens=[token("a", own, top)])
    chat = read(CHAT, body | STREAM | {"logprobs": True, "top_logprobs": 5}, event, DONE, **traits)
    columns = {
        "tokens": ["a"],
        "token_logprobs": [own],
        "top_logprobs": [dict(zip("abcde", top, strict=False))],
    }
    choice = {"index": 0, "text": "a", "finish_reason": "stop", "logprobs": columns}
    body = body | STREAM | {"logprobs": 5, "prompt": "Hi"}
    text = read(COMPLETIONS, body, {"id": "one", "choices": [choice]}, DONE, **traits)
    assert found(chat) == found(text)
    return found(chat)


@pytest.mark.parametrize(
    ("body", "values", "expected"),
    [
        (GREEDY, (-2, -1), ["sampling/greedy-not-top"]),
        (GREEDY, (-1, -2), []),
        (GREEDY, (-1, -1), []),
        (TOP_2, (-3, -1, -2), ["sampling/outside-top-k"]),
        (TOP_2, (-2, -1, -2, -2), []),
        (TOP_2 | {"top_k": -1}, (-3, -1, -2), []),
        # The model's own defaults may hold a penalty.
        ({"temperature": 0}, (-2, -1), []),
        ({}, (-0.1, -0.2), ["logprobs/sum-above-one"]),
        ({}, (-9999, -0.9, -1, -1.1), ["logprobs/sum-above-one"]),
        ({}, (-0.69, -0.695), []),
        ({}, (-0.1, -0.1), []),
    ],
)
def test_ranks_and_sums(body, values, expected):
    assert on_both_apis(body, *values) == expected


@pytest.mark.parametrize(
    "field",
    [
        {"repetition_penalty": 1.1},
        {"logit_bias": {"5": 5}},
        {"min_tokens": 1},
        {"bad_words": ["b"]},
        {"allowed_token_ids": [5]},
        {"thinking_token_budget": 1},
        {"a_future_field": 1},
    ],
)
def test_a_field_that_may_reorder_tokens_lifts_the_rule(field):
    assert on_both_apis(GREEDY | field, -2, -1) == []


def test_logits_have_a_rank_and_no_sum():
    assert on_both_apis(GREEDY, 900, 800, raw_logits=True) == []
    assert on_both_apis(GREEDY, 8, 9, raw_logits=True) == ["sampling/greedy-not-top"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"allowed_token_ids": [5, 6]}, []),
        ({"allowed_token_ids": [5]}, ["sampling/token-not-allowed"]),
        ({"allowed_token_ids": [5, "6"]}, []),
        ({"allowed_token_ids": [5], "response_format": {"type": "json_object"}}, []),
        ({"logit_bias": {"6": -100}}, ["sampling/banned-token"]),
        ({"logit_bias": {"6": -5}}, []),
        ({"logit_bias": {"6": -100}, "allowed_token_ids": [5, 6]}, []),
        ({"stop_token_ids": [6], "min_tokens": 2}, ["sampling/stop-token-too-early"]),
        ({"stop_token_ids": [6], "min_tokens": 1}, []),
    ],
)
def test_token_ids(body, expected):
    events = chunk("a", token_ids=[5]), chunk("b", "stop", token_ids=[6]), DONE
    reader = read(CHAT, body | STREAM | {"return_token_ids": True}, *events)
    assert found(reader) == expected
    assert reader.answer().choices[0].token_ids == [5, 6]


def row(token_id, logprob=-1.5):
    return {"9": {"logprob": -0.5}, str(token_id): {"logprob": logprob}}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([None, row(2), row(3)], None),
        ([None, row(2)], "prompt-length-differs"),
        ([None, row(3), row(2)], "prompt-token-missing"),
        ([None, None, row(3)], "prompt-token-missing"),
        ([None, row(2, None), row(3)], "not-finite"),
        ([None, -1.5, -1.5], "prompt-wrong-shape"),
    ],
)
def test_prompt_logprobs(rows, expected):
    choice = {"index": 0, "text": "a", "finish_reason": "stop", "prompt_token_ids": [1, 2, 3]}
    usage = {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4}
    reply = {"id": "one", "choices": [choice | {"prompt_logprobs": rows}], "usage": usage}
    body = {"prompt": "Hi", "prompt_logprobs": 1, "return_token_ids": True}
    reader = read(COMPLETIONS, body, reply)
    assert found(reader) == ([f"logprobs/{expected}"] if expected else [])
    assert reader.answer().choices[0].prompt_logprobs == ([] if expected else [-1.5, -1.5])
    assert found(read(COMPLETIONS, body | {"prompt_logprob_start": 1}, reply)) == []


def test_a_prompt_that_was_aborted_before_its_prefill_ended_has_no_scores():
    choice = {"index": 0, "text": "", "finish_reason": "abort", "prompt_token_ids": [1, 2, 3]}
    usage = {"prompt_tokens": 3, "completion_tokens": 0, "total_tokens": 3}
    reply = {"id": "one", "choices": [choice | {"prompt_logprobs": [None]}], "usage": usage}
    body = {"prompt": [1, 2, 3], "prompt_logprobs": 0, "return_token_ids": True}
    reader = read(COMPLETIONS, body, reply)
    assert (found(reader), reader.answer().choices[0].prompt_logprobs) == ([], [])


@pytest.mark.parametrize(("reason", "is_flagged"), [("abort", False), ("length", True)])
def test_an_echo_that_was_aborted_before_its_prefill_has_no_scores(reason, is_flagged):
    scores = {"tokens": ["a", "b"], "token_logprobs": [None, None], "top_logprobs": [None, None]}
    choice = {"index": 0, "text": "ab", "finish_reason": reason, "logprobs": scores}
    body = {"prompt": "ab", "echo": True, "logprobs": 1}
    reader = read(COMPLETIONS, body, {"id": "one", "choices": [choice]})
    assert any(one.detail == "not-finite" for one in reader.violations) == is_flagged
