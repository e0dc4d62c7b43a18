import pytest

from chaos.protocol import ServerError, parse_error
from tests.protocol.build import CHAT, DONE, STREAM, chunk, found, read

NESTED = b'{"error": {"message": "no", "type": "BadRequestError", "param": null, "code": 400}}'
FLAT = b'{"object": "error", "message": "no", "type": "BadRequestError", "code": 400}'


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        (NESTED, "BadRequestError", "no"),
        (FLAT, "BadRequestError", "no"),
        (b'{"error": "Unauthorized"}', "", "Unauthorized"),
        (b'{"detail": [{"msg": "no"}]}', "", '[{"msg": "no"}]'),
        (b'{"error": {"message": "a\\ud800"}}', "", "a\\ud800"),
        (b"<html><style>p{}</style>\n<h1>Bad &amp; gone</h1></html>", "", "Bad & gone"),
        (b"Internal Server Error\xff", "", "Internal Server Error\ufffd"),
        (b"", "", ""),
        (b'{"error": {"message": "", "type": "Internal"}}', "Internal", "Internal"),
    ],
)
def test_error_bodies(body, kind, message):
    assert parse_error(502, body) == ServerError(502, kind, message)


@pytest.mark.parametrize(
    "body",
    [b"[" * 10**6, b"<" * 10**6, b'{"message": "%b"}' % (b"a" * 10**5), b"<p>&#" + b"1" * 9000],
    ids=["deep", "markup", "long", "entity"],
)
def test_messages_are_bounded(body):
    assert len(parse_error(500, body).message.encode()) <= 1024


@pytest.mark.parametrize(
    "event",
    [
        b"data: %b\n\n" % NESTED,
        b"data: %b\n\n" % FLAT,
        b"event: error\ndata: %b\n\n" % NESTED,
        b'error: {"message": "no", "type": "BadRequestError", "code": 400}\n\n',
        b'data: {"id": "one", "choices": [], %b\n\n' % NESTED[1:],
        NESTED,
    ],
)
@pytest.mark.parametrize("ending", [b"", DONE])
def test_error_event_explains_the_missing_end(event, ending):
    reader = read(CHAT, STREAM, chunk("a"), event + b"\n", ending)
    assert (reader.error, found(reader)) == (ServerError(400, "BadRequestError", "no"), [])


def test_error_in_a_plain_200_body():
    reader = read(CHAT, {}, NESTED)
    assert (reader.error.code, found(reader)) == (400, [])


def test_error_as_finish_reason():
    reader = read(CHAT, STREAM, chunk("a", "error"), DONE)
    assert (reader.error.type, found(reader)) == ("finish_reason", [])


def test_message_nested_near_the_recursion_limit():
    bodies = (b'{"detail": %b}' % (b"[" * depth + b"]" * depth) for depth in range(800, 1000))
    assert all(parse_error(500, body).message for body in bodies)
