import math

import pytest

from tests.protocol.build import (
    CHAT,
    COMPLETIONS,
    COUNTED,
    DONE,
    chunk,
    completion,
    found,
    read,
    token,
    usage,
)

ASKED = COUNTED | {"logprobs": True}
TOOLS = {"tools": [{"type": "function", "function": {"name": "f"}}]}


def chat(text, tokens, body=None, generated=None, **traits):
    last = usage(len(tokens) if generated is None else generated)
    event = chunk(text, "stop", tokens=tokens)
    return found(read(CHAT, ASKED | (body or {}), event, last, DONE, **traits))


@pytest.mark.parametrize(
    ("entry", "detail"),
    [
        (token("a", None, [-1]), "not-finite"),
        (token("a", math.nan, [-1]), "not-finite"),
        (token("a", -1, [-1, -math.inf]), "not-finite"),
        (token("a", 0.5, [0.5]), "above-zero"),
        (token("a", -1, [-1, -2, 3]), "above-zero"),
        (token("a", -1, [-1, -3, -2]), "alternatives-out-of-order"),
        (token("a", -1, [-1, -2, -3, -4]), "too-many-alternatives"),
        (token("a", -1), "no-alternatives"),
    ],
)
def test_bad_value(entry, detail):
    assert chat("aa", [entry, entry], {"top_logprobs": 3}) == [f"logprobs/{detail}"]


def test_legal_values():
    assert chat("a", [token("a", -9999.0, [-9999.0, 0, -9999.0])], {"top_logprobs": 5}) == []
    assert chat("a", [token("a", 9.5, [9.5, 11.0, 3.0])], raw_logits=True) == []
    chosen = {"top_logprobs": 1, "logprob_token_ids": [4, 5]}
    assert chat("a", [token("a", -1, [-1, -3, -2])], chosen) == []


def test_count_follows_usage():
    assert chat("ab", ["a"], generated=2) == ["logprobs/fewer-than-usage"]
    assert chat("ab", ["a"], TOOLS, generated=2) == ["logprobs/fewer-than-usage-with-tools"]
    assert chat("ab", ["a", "b"], generated=1) == ["logprobs/more-than-usage"]
    assert chat("ab", [], generated=2) == ["logprobs/missing"]


def test_count_is_free_where_the_server_drops_logprobs():
    assert chat("ab", [], {"include_reasoning": False}, generated=2) == []
    assert chat("ab", ["a"], generated=2, exact_logprobs=False) == []
    llama_cpp = usage(2) | {"timings": {"predicted_n": 2}}
    assert found(read(CHAT, ASKED, chunk("ab", "stop", tokens=["a"]), llama_cpp, DONE)) == []


def complete(event, generated, prompt_tokens=2, **body):
    asked = COUNTED | {"prompt": "ab", "logprobs": 1} | body
    return found(read(COMPLETIONS, asked, event, usage(generated, prompt_tokens), DONE))


def test_completions_columns():
    assert complete(completion("c", "stop", tokens=["c"]), 1) == []
    assert complete(completion("c", "stop"), 1, logprobs=0) == ["logprobs/missing"]
    for values, detail in [
        ([1.0], "above-zero"),
        ([None], "not-finite"),
        ([-1, -1], "columns-differ"),
    ]:
        event = completion("c", "stop", tokens=["c"], values=values)
        assert complete(event, 1) == [f"logprobs/{detail}"]


def test_completions_with_logprobs_in_the_chat_shape():
    assert complete(chunk(None, "stop", tokens=[token("c", top=[-1])]), 1) == []


def test_echo_has_logprobs_for_the_prompt():
    echoed = completion("abc", "length", tokens=["a", "b", "c"], values=[None, -1, -1])
    assert complete(echoed, 1, echo=True) == []
    assert complete(echoed, 1, 3, echo=True) == ["logprobs/fewer-than-usage-with-echo"]
    scored = completion("ab", "length", tokens=["a", "b"], values=[None, -1])
    assert complete(scored, 1, echo=True, max_tokens=0) == []
    # vLLM then returns the prompt as ids, and logprobs only for the answer.
    assert complete(echoed, 3, 3, echo=True, return_token_ids=True) == []


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Hi", ["Hi", "<|im_end|>"]),
        ("ab", ["a", "<|im_end|>", "b"]),
        ("the con", ["the", " confusion"]),
        (" a b\n", ["a", "▁b", "<0x0A>"]),
        (" a é", ["Ġa", "ĠÃ©"]),
        ("a🦜", ["a", "\ufffd", "\ufffd"]),
        ("a🦜", ["a", "bytes:\\xf0\\x9f", "bytes:\\xa6\\x9c"]),
        ("a th\ufffd b", ["a", "", " b"]),
        ("x(a日本語日本語", ["x", "", "", "", "", "", "語"]),
        ("a[INST]b", ["a", "", "b"]),
        ("hello", ["token_id:7"]),
        ("wak", ["<0x77>", "ak"]),
        ("wak", ["bytes:\\x77", "ak"]),
    ],
)
def test_text_that_tokens_account_for(text, tokens):
    assert chat(text, tokens) == []


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Say hi. Hi", ["Hi"]),
        ("aa", ["a"]),
        ("wwak", ["<0x77>", "ak"]),
        ("ba", ["a", "b"]),
        ("日本", ["本"]),
        ("The 🦜", ["", "", "🦜"]),
        ("The whole prompt again 日本語", ["", "", "", "", "", "語"]),
    ],
)
def test_leaked_text(text, tokens):
    assert chat(text, tokens) == ["text-leak/text-without-tokens"]


def test_leak_in_reasoning():
    event = chunk(finish="stop", delta={"reasoning": "secret", "content": "a"}, tokens=["a"])
    assert found(read(CHAT, ASKED, event, usage(1), DONE)) == ["text-leak/reasoning-without-tokens"]


def test_leak_after_token_ids_has_its_own_detail():
    event = completion("The c", "stop", tokens=["c"])
    assert complete(event, 1, prompt=[1, 2]) == ["text-leak/text-without-tokens-after-token-ids"]


def test_echo_is_no_leak():
    assert chat("Earlier. Hi", ["Hi"], {"echo": True}) == []
    tokens = {"tokens": ["a", "b", "c"], "values": [None, -1, -1]}
    assert complete(completion("ABc", "stop", **tokens), 1, prompt="AB", echo=True) == []
    assert complete(completion("ABABc", "stop", **tokens), 1, prompt="AB", echo=True) == [
        "text-leak/text-without-tokens"
    ]
