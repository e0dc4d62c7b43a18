"""Calls are held against the tokens that the model wrote, with nothing declared about the model."""

import re

import pytest

from chaos.protocol.written_calls import MAX_CHARACTERS, written_calls
from tests.protocol.build import CHAT, COUNTED, DONE, chunk, found, read, usage

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "n": {"type": "integer"}},
    "required": ["city", "n"],
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in "fg"]
JSON = '{"city": "New York", "n": 12}'
HERMES = f'<tool_call>\n{{"name": "f", "arguments": {JSON}}}\n</tool_call>'
QWEN = (
    "<tool_call>\n<function=f>\n<parameter=city>\nNew York\n</parameter>\n"
    "<parameter=n>\n12\n</parameter>\n</function>\n</tool_call>"
)
DEEPSEEK = (
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>".format
)
FORMS = {
    "hermes": HERMES,
    "llama": f'{{"name": "f", "parameters": {JSON}}}',
    "qwen": QWEN,
    "glm": "<tool_call>f\n<arg_key>city</arg_key>\n<arg_value>New York</arg_value>"
    "<arg_key>n</arg_key><arg_value>12</arg_value>\n</tool_call>",
    "deepseek-v3": DEEPSEEK(f"function<｜tool▁sep｜>f\n```json\n{JSON}\n```"),
    "deepseek-v31": DEEPSEEK(f"f<｜tool▁sep｜>{JSON}"),
    "dsml": '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="f">\n'
    '<｜DSML｜parameter name="city" string="true">New York</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="n" string="false">12</｜DSML｜parameter>\n'
    "</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
    f"<|tool_call_argument_begin|>{JSON}<|tool_call_end|><|tool_calls_section_end|>",
    "mistral": f"[THINK]I call f.[/THINK][TOOL_CALLS]f[ARGS]{JSON}",
    "gpt-oss": "<|channel|>analysis<|message|>I call f.<|end|><|start|>assistant"
    f"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{JSON}<|call|>",
    "gpt-oss-recipient-first": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    f" to=functions.f<|channel|>commentary json<|message|>{JSON}<|call|>",
}


def judged(raw, *calls, text=None, reasoning=None, reason=None, missing=0, **body):
    """What is found when the model wrote `raw` and the server made `calls` of it."""
    tokens = [*re.findall(r"(?s).{1,4}", raw), "<|im_end|>"]
    sent = [
        {"index": at, "id": f"c{at}", "function": {"name": name, "arguments": arguments}}
        for at, (name, arguments) in enumerate(calls)
    ]
    events = [
        chunk(delta={"content": text, "reasoning": reasoning, "tool_calls": sent}, tokens=tokens),
        chunk(finish=reason or ("tool_calls" if calls else "stop")),
        usage(len(tokens) + missing),
    ]
    reader = read(CHAT, COUNTED | {"tools": TOOLS, "logprobs": True} | body, *events, DONE)
    return [name.split("/")[1] for name in found(reader) if name.startswith("tool-calls")]


@pytest.mark.parametrize("raw", FORMS.values(), ids=FORMS)
def test_a_parser_answers_for_a_sound_call(raw):
    assert judged(raw, ("f", '{"n":12.0,"city":"New York"}')) == []
    assert judged(raw, ("f", JSON[:-2])) == ["arguments-not-json-under-auto"]
    assert judged(raw, ("f", "")) == ["arguments-empty-under-auto"]
    assert judged(raw, ("f", JSON), ("f", JSON)) == ["call-added-by-parser"]
    for changed in (
        JSON.replace("12", "1"),
        JSON.replace("12", '"12"'),
        JSON.replace("k", ""),
        "{}",
    ):
        assert judged(raw, ("f", changed)) == ["arguments-changed-by-parser"]


@pytest.mark.parametrize("raw", FORMS.values(), ids=FORMS)
def test_a_call_with_any_character_missing_is_read_as_written_or_not_at_all(raw):
    whole = written_calls([raw]).calls
    for at in range(len(raw)):
        written = written_calls([raw[:at], raw[at + 1 :]])
        # What is left is a sound call only if white space, a letter or a digit went.
        assert written is None or raw[at].isalnum() or written.calls == whole or raw[at] == " "


def test_a_lost_call():
    assert judged(HERMES + "\n" + HERMES, ("f", JSON)) == ["call-lost-by-parser"]
    assert judged(HERMES * 2, ("f", JSON), ("g", JSON)) == ["name-changed-by-parser"]
    assert judged(HERMES * 2, ("f", JSON), parallel_tool_calls=False) == []
    assert judged("<think>Well.</think>On it. " + FORMS["kimi"]) == ["call-lost-by-parser"]


def test_a_call_in_reasoning_that_the_prompt_opened_is_no_call():
    raw = "I could call f. " + FORMS["deepseek-v31"]
    assert judged(raw, reasoning=raw) == []
    closed = raw.replace(". ", ".</think>")
    assert judged(closed, reasoning="I could call f.") == ["call-lost-by-parser"]


def test_a_form_that_the_parser_is_not_for_is_the_models_slip():
    assert judged(QWEN, text=QWEN) == []
    assert judged(HERMES) == []
    assert judged(FORMS["deepseek-v3"], ("function", "f\n```json")) == []


@pytest.mark.parametrize(
    "raw",
    [
        HERMES.replace("}}", "}"),
        HERMES.replace("12", "NaN"),
        HERMES.replace('"n": 12', '"n": 12, "n": 13'),
        HERMES.replace('"f"', '"unknown"'),
        HERMES.replace("arguments", "args"),
        HERMES + " Done.",
        HERMES + HERMES[:-3],
        "<tool_call>" + HERMES,
        f"<think>{HERMES}</think>{HERMES}",
        QWEN.replace("York\n</parameter>", "York"),
        FORMS["kimi"].replace("<|tool_calls_section_begin|>", ""),
        " " * MAX_CHARACTERS + HERMES,
    ],
    ids=range(12),
)
def test_a_model_that_writes_a_broken_call_is_no_alarm(raw):
    assert judged(raw, ("f", '{"ci')) == judged(raw) == []


def test_a_parser_may_mend_arguments_that_break_the_schema():
    assert judged(QWEN.replace("12", "twelve"), ("f", '{"city": "New York"}')) == []
    assert judged(HERMES.replace("12", '"12.5"'), ("f", JSON)) == []


def test_tokens_that_spell_characters_loosely_are_no_alarm():
    assert judged(HERMES.replace("New York", "NewYork"), ("f", JSON)) == []
    assert (
        judged(HERMES.replace("New York", "Zrich"), ("f", JSON.replace("New York", "Zürich"))) == []
    )


def test_nothing_is_judged_without_all_the_tokens_of_a_whole_answer():
    broken = ("f", JSON[:-1])
    assert judged(HERMES, broken, missing=1) == judged(HERMES, broken, reason="length") == []
    assert judged(FORMS["kimi"], tool_choice="none") == []
