"""Messages and stored Responses as vLLM 0.36.0 sent them on the stand-in, and changes to them."""

import json
from pathlib import Path

import pytest

from chaos.protocol import Traits, open_reader

LINES = Path(__file__).with_name("messages-0.36.0.jsonl").read_text().splitlines()
RECORDED = {row["name"]: row for row in map(json.loads, LINES)}
STOP = 'event: message_stop\ndata: {"type":"message_stop"}\n\n'
BLOCK_STOP = 'event: content_block_stop\ndata: {"type":"content_block_stop","index":0}\n\n'


def read(name, old="", new="", size=10**6):
    row = RECORDED[name]
    assert old in row["reply"]
    data = row["reply"].replace(old, new).encode()
    reader = open_reader(
        row["path"], row["body"], Traits(well_formed_tool_calls=True), row["method"]
    )
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size], 1.0)
    reader.finish()
    return reader


@pytest.mark.parametrize("name", RECORDED)
def test_a_real_reply_passes_however_it_is_split(name):
    whole, split = read(name), read(name, size=7)
    assert (whole.violations, split.violations, whole.answer()) == ([], [], split.answer())


def test_what_is_read_from_real_replies():
    ends = [read(name).answer().choices[0].finish_reason for name in ("stop-whole", "cancel")]
    assert ends == ["stop", "cancelled"]
    (call,) = read("call-tool-200-streamed").answer().choices[0].tool_calls
    assert (call.name, list(json.loads(call.arguments))) == ("get_weather", ["city"])
    assert read("count").answer().usage.prompt_tokens == 10
    assert read("text-streamed").answer().usage == read("text-whole").answer().usage
    assert read("paused-stream").error.code == 503
    assert (read("queued").is_pending, read("cancel").is_pending) == (True, False)


@pytest.mark.parametrize("name", ["count", "queued", "cancel", "resumed"])
def test_a_reply_that_needs_no_engine_is_no_sign_that_it_lives(name):
    assert read(name).token_times == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (STOP, STOP + "data: [DONE]\n\n"),
        (
            STOP,
            'event: ping\ndata: {"type":"ping"}\n\nevent: news\ndata: {"type":"news"}\n\n' + STOP,
        ),
        ('10,"output_tokens":6', '4,"cache_read_input_tokens":6,"output_tokens":6'),
        ('"input_tokens":10,"output_tokens":6', '"output_tokens":6'),
        ('"input_tokens":10,"output_tokens":0', '"input_tokens":0,"output_tokens":0'),
    ],
)
def test_what_other_releases_and_gateways_do_is_legal(old, new):
    reader = read("text-streamed", old, new)
    assert (reader.violations, reader.answer()) == ([], read("text-streamed").answer())


def test_a_message_with_no_stop_reason_was_aborted():
    reader = read("text-streamed", '"stop_reason":"max_tokens"', '"stop_reason":null')
    assert (reader.violations, reader.answer().choices[0].finish_reason) == ([], "abort")


@pytest.mark.parametrize(
    ("name", "old", "new", "detail"),
    [
        ("text-streamed", "event: message_stop\n", "", "name-differs-from-type"),
        ("text-streamed", BLOCK_STOP, BLOCK_STOP * 2, "event-after-block-stop"),
        ("text-streamed", STOP, BLOCK_STOP + STOP, "block-after-end"),
        ("text-streamed", '"type":"content_block_stop"', '"type":"message_start"', "started-again"),
        ("text-streamed", '_stop","index":0', '_stop"', "content-missing"),
        (
            "text-whole",
            '"stop_reason":"max_tokens"',
            '"stop_reason":"tool_use"',
            "finish-without-calls",
        ),
        ("text-whole", '"content":', '"contents":', "wrong-shape"),
        ("call-any-200-whole", '"input":', '"arguments":', "content-missing"),
        ("call-tool-200-streamed", '"name":"get_weather"', '"name":"other"', "wrong-name"),
        ("count", '{"input_tokens":10', '{"input_tokens":0', "no-tokens"),
    ],
)
def test_a_change_is_a_violation(name, old, new, detail):
    assert detail in [violation.detail for violation in read(name, old, new).violations]
