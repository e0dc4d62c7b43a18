import json
import re
from random import Random

import pytest

from chaos.standin.request import Grammar
from chaos.standin.script import MAX_REPEATS, Markup, plan
from tests.standin.toy import turn

PARAMETERS = {"properties": {"s": {"type": "string"}, "n": {"const": 5}}, "required": ["s", "n"]}
FUNCTIONS = [{"name": "look", "parameters": PARAMETERS}, {"name": "wait"}]
LISTING = "\n".join(json.dumps({"type": "function", "function": each}) for each in FUNCTIONS)
TOOLS = f"Tools are in <tools></tools> tags:\n<tools>\n{LISTING}\n</tools>"


def texts(prompt, count=1, grammar=None, reasons=False):
    markup = Markup(("<think>", "</think>") if reasons else None)
    scripts = [plan(prompt, grammar, Random(seed), markup) for seed in range(count)]
    return [script.text.decode() for script in scripts]


def calls_in(text):
    return [json.loads(body) for body in re.findall(r"<tool_call>(.*?)</tool_call>", text, re.S)]


@pytest.mark.parametrize(
    ("order", "answer"),
    [
        ("Repeat this word: zq-81.x", "zq-81.x"),
        ("Repeat this word and nothing else:\nété.", "été"),
        ('Please repeat the word "kiwi" 3 times.', "kiwi kiwi kiwi"),
        ("Repeat this 2 times: a<", "a< a<"),
        ("Say: one. Reply with exactly this code: two", "two"),
        ("Repeat this 999999 times: a", " ".join("a" * MAX_REPEATS)),
    ],
)
def test_plain_orders_are_followed(order, answer):
    assert texts(turn(order)) == texts(order) == [answer]


def test_calls_come_in_many_legal_forms():
    answers = texts(turn(TOOLS), 400)
    calls = [call for answer in answers for call in calls_in(answer)]
    assert {len(calls_in(answer)) for answer in answers} == {0, 1, 2, 3}
    assert {(c["name"], *c["arguments"]) for c in calls} == {("look", "s", "n"), ("wait",)}
    assert 0 < sum(next(iter(call)) == "arguments" for call in calls) < len(calls) / 20
    for form in (r"\.\n<tool_call>", r'"n":5\}', r'\{\n "name"', r"\\u00", "[^\0-\x7f].*</tool"):
        assert any(re.search(form, answer) for answer in answers), form


def test_a_tool_result_is_usually_answered_in_text():
    answers = texts(turn(TOOLS + "<tool_response>\n42\n</tool_response>"), 100)
    assert 5 < sum(bool(calls_in(answer)) for answer in answers) < 40


def test_a_named_tool_is_called_once_in_the_form_of_the_grammar():
    begin, anything = '<tool_call>\n{"name": "wait", "arguments": ', {"json_schema": True}
    tags = [
        {"begin": begin, "content": {"type": "json_schema", **anything}, "end": "}</tool_call>"}
    ]
    form = {"type": "tags_with_separator", "tags": tags, "stop_after_first": True}
    answers = texts(turn(TOOLS), 30, Grammar(structural_tag={"format": form}))
    assert {answer.replace("\n", "") for answer in answers} == {
        '<tool_call>{"name": "wait", "arguments": {}}</tool_call>'
    }


def test_the_code_interpreter_is_called_when_the_prompt_names_it():
    calls = calls_in("".join(texts(turn("Use code_interpreter."), 10)))
    assert {(call["name"], *call["arguments"]) for call in calls} == {("code_interpreter", "code")}


@pytest.mark.parametrize("listing", ["{", '{"name": 3}', '{"function": 1}', '{"a":' * 5000])
def test_a_broken_tool_list_is_no_tool_list(listing):
    assert texts(f"<tools>\n{listing}", 5) == [""] * 5


@pytest.mark.parametrize(
    ("ending", "pattern"),
    [
        ("", r"<think>\n[^<]+\n</think>hi"),
        ("<think>\n", r"[^<]+\n</think>hi"),
        ("<think>\n\n</think>\n\n", "hi"),
    ],
)
def test_reasoning_picks_up_where_the_template_left_off(ending, pattern):
    assert re.fullmatch(pattern, texts(turn("Say: hi") + ending, reasons=True)[0])


def test_in_harmony_it_calls_the_python_tool_only_where_that_is_offered():
    def texts(prompt):
        turn = f"{prompt}<|end|><|start|>assistant"
        return [plan(turn, None, Random(seed), Markup()).text.decode() for seed in range(40)]

    offered, plain = texts("## python\nUse code_interpreter."), texts("Use code_interpreter.")
    assert all(text.startswith("<|channel|>analysis<|message|>") for text in offered + plain)
    assert all("<|channel|>final<|message|>" in text and "call" not in text[-20:] for text in plain)
    assert 20 < sum(text.endswith("<|call|>") and "to=python" in text for text in offered) < 40
