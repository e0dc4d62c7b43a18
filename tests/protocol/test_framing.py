import json

import pytest

from chaos.protocol import Limits, Traits, open_reader
from tests.protocol.build import CHAT, DONE, STREAM, chunk, found, read, sse

HELLO = sse(chunk("a\u2028b"), chunk("", "stop"), DONE)


@pytest.mark.parametrize(
    "stream",
    [
        HELLO.replace(b"\n", b"\r\n"),
        HELLO.replace(b"\n", b"\r"),
        HELLO.replace(b"data: ", b"data:"),
        HELLO.replace(b"\\u2028", "\u2028".encode()),
        HELLO.replace(b'"choices"', b'\ndata: "choices"'),
        HELLO.replace(b"data: ", b": ping\nid: 7\nretry: 5\nevent: message\nx-via: a\ndata: "),
        b"\xef\xbb\xbf" + HELLO,
        b"\n\n: ping\n\ndata:\n\n" + HELLO + b"\n: bye",
    ],
    ids=["crlf", "cr", "no-space", "u2028", "two-lines", "fields", "bom", "keep-alives"],
)
def test_legal_framing(stream):
    for pieces in ([stream], [bytes([byte]) for byte in stream]):
        reader = read(CHAT, STREAM, *pieces)
        assert found(reader) == []
        assert (reader.chunks, reader.done) == (2, True)
        assert reader.answer().choices[0].text == "a\u2028b"


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (HELLO[:-1], "sse-framing/unterminated-event"),
        (HELLO[:30], "sse-framing/unterminated-event"),
        (sse(chunk("a"), b'{"id": 1}\n\n', DONE), "sse-framing/stray-line"),
        (b"<html>\n<p>Sign in</p>\n</html>", "sse-framing/not-an-event-stream"),
        (json.dumps(chunk("a", "stop")).encode(), "sse-framing/not-an-event-stream"),
        (HELLO.replace(b"\n\n", b"\n", 1), "chunk-shape/invalid-json"),
        (HELLO.replace(b"\\u2028", b"\xe2\x80"), "chunk-shape/invalid-utf8"),
        (HELLO.replace(b'"index": 0', b'"index": "0"'), "chunk-shape/wrong-shape"),
        (HELLO.replace(b'"id": "one", ', b""), "chunk-shape/wrong-shape"),
        (HELLO.replace(b'"delta"', b'"other"'), "chunk-shape/content-missing"),
        (HELLO.replace(b'"id"', b'"created": NaN, "id"'), "chunk-shape/non-finite-number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_framing_or_json_is_one_violation(stream, expected):
    assert found(read(CHAT, STREAM, stream)) == [expected]


def test_escaped_lone_surrogate_is_valid_json():
    reader = read(CHAT, STREAM, chunk("a\ud800", "stop"), DONE)
    assert (found(reader), reader.answer().choices[0].text) == ([], "a?")


def test_evidence_is_bounded_and_shows_the_bytes():
    [violation] = read(CHAT, STREAM, b"data: {oops" + "🦜".encode() * 9000 + b"\n\n").violations
    assert "{oops🦜" in violation.evidence
    assert len(violation.evidence.encode()) <= 1024


SMALL = Limits(event_bytes=2000, stream_bytes=50_000, answer_bytes=10_000)


@pytest.mark.parametrize(
    ("body", "endless", "detail"),
    [
        (STREAM, b"data: and on", "event-too-large"),
        (STREAM, b"data: and on\n", "event-too-large"),
        (STREAM, sse(chunk("a" * 2000)), "event-too-large"),
        (STREAM, b": ping\n\n" * 20, "stream-too-long"),
        (STREAM, sse(chunk("a")), "answer-too-large"),
        (STREAM, sse(chunk(tokens=[""])), "answer-too-large"),
        ({}, b"and on", "body-too-large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_endless_input_is_refused(body, endless, detail):
    reader = open_reader(CHAT, body, Traits(limits=SMALL))
    for _ in range(1000):
        reader.feed(endless, 0.0)
    assert reader.refused
    reader.finish()
    assert found(reader) == [f"size-limit/{detail}"]


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("depth", [1100, 100_000])
def test_deep_json_is_refused_even_in_an_unknown_field(depth, closed):
    event = b'data: {"id":"one","choices":[],"x":' + b"[" * depth + b"]" * depth * closed + b"}\n\n"
    reader = read(CHAT, STREAM, event, HELLO)
    assert (found(reader), reader.refused) == (["size-limit/json-too-deep"], True)


def test_brackets_in_text_are_not_nesting():
    assert found(read(CHAT, STREAM, chunk('\\"' + "[{" * 2000 + "\\", "stop"), DONE)) == []


def test_other_paths_need_only_valid_json():
    assert found(read("/v1/embeddings", {}, {"data": [[0.5]]})) == []
    assert found(read("/v1/embeddings", {}, b"{")) == ["chunk-shape/invalid-json"]
    assert read("/other", STREAM, [1], {"error": {"code": 500}}).error.code == 500


def test_reader_is_chosen_behind_a_base_path():
    assert found(read(f"/llm{CHAT}?v=1", STREAM, chunk("a", "stop"))) == ["done-marker/missing"]
