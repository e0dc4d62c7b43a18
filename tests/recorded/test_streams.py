"""Streams of vLLM 0.36.0 running SmolLM2-135M-Instruct's real weights. See record.py."""

import json
from pathlib import Path

import pytest

from chaos.protocol import open_reader

_LINES = Path(__file__).with_name("streams.jsonl").read_bytes().splitlines()
STREAMS = {row["name"]: row for row in map(json.loads, _LINES)}
REFUSED = "refused-in-stream"


def read(name, piece=1 << 20):
    row = STREAMS[name]
    reader, data = open_reader(row["path"], row["body"]), row["response"].encode()
    for start in range(0, len(data), piece):
        reader.feed(data[start : start + piece], 1.0)
    reader.finish()
    return reader


@pytest.mark.parametrize("name", sorted(STREAMS.keys() - {REFUSED}))
def test_a_correct_stream_passes_however_it_is_split(name):
    reader = read(name)
    answer = reader.answer()
    assert (reader.violations, reader.error, reader.done) == ([], None, True)
    assert {bool(choice.finish_reason) for choice in answer.choices} == {True}
    assert len(reader.token_times) <= answer.usage.completion_tokens
    # The tool parser holds back all of a call that is cut before its name.
    assert reader.token_times or name == "chat-tool-cut"
    assert read(name, piece=7).answer() == answer


def test_a_named_tool_is_called():
    (call,) = read("chat-tool-named").answer().choices[0].tool_calls
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})


def test_two_prompts_with_two_choices_give_four():
    assert len(read("completion-two-prompts").answer().choices) == 4


def test_a_refusal_inside_a_stream_is_an_error_and_no_violation():
    reader = read(REFUSED)
    assert (reader.error.code, reader.violations) == (400, [])
