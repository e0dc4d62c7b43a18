"""Bodies that are compressed or never end, for each of the tester's clients."""

import gzip
import time
import zlib
from contextlib import suppress

import anyio
import pytest

from chaos.load.response import MalformedResponseError, Response
from chaos.protocol import Limits, Traits, open_reader
from chaos.repro.standalone import client
from chaos.target.api import ServerApi
from chaos.wire import Endpoint
from tests.load.peer import DONE, ask, chunk, event, plan_for, serving, symptoms

STREAM = event() + event("stop") + DONE


def head(status=200, coding="identity"):
    lines = [f"HTTP/1.1 {status} X", f"Content-Encoding: {coding}", "transfer-encoding: chunked"]
    return "\r\n".join([*lines, "", ""]).encode()


def fed(data, size, **limits):
    request = ask()
    response = Response(open_reader(request.path, request.body, Traits(limits=Limits(**limits))))
    for at in range(0, len(data), size):
        response.feed(data[at : at + size], 1.0)
    return response


@pytest.mark.parametrize("size", [1, 10**6])
@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip", gzip.compress(STREAM)),
        ("GZIP", gzip.compress(STREAM[:50]) + gzip.compress(STREAM[50:])),
        ("deflate", zlib.compress(STREAM)),
        ("gzip", gzip.compress(b": keep-alive\n" * 100_000 + STREAM)),
    ],
    ids=range(4),
)
def test_a_compressed_stream_is_read(coding, body, size):
    response = fed(head(200, coding) + chunk(body) + chunk(b""), size)
    response.reader.finish()
    assert (response.complete, response.reader.violations) == (True, [])
    assert response.reader.answer().choices[0].text == " a a"


def test_a_compressed_error_is_read():
    body = gzip.compress(b'{"error": {"message": "The queue is full"}}')
    assert fed(head(503, "gzip") + chunk(body) + chunk(b""), 7).error.message == "The queue is full"


def test_limits_apply_to_the_inflated_body():
    body = gzip.compress(b"a" * 10**7)
    assert fed(head(200, "gzip") + chunk(body), 10**6, event_bytes=10**6).reader.refused


@pytest.mark.parametrize(("coding", "said"), [("gzip", "corrupt"), ("br", "encoding 'br'")])
def test_a_body_that_cannot_be_inflated_says_why(coding, said):
    with pytest.raises(MalformedResponseError, match=said):
        fed(head(200, coding) + chunk(STREAM), 10**6)


def endless_error(piece, pause):
    """Gives whether the client left before a minute's worth of it was sent."""

    def script(peer):
        line = peer.accept()
        line.head()
        line.send(head(500) + chunk(b"Oops "))
        deadline = time.monotonic() + 60
        with suppress(ConnectionError):
            while time.monotonic() < deadline:
                line.send(chunk(piece))
                time.sleep(pause)
            return False
        return True

    return script


ENDLESS = pytest.mark.parametrize(("piece", "pause"), [(b" " * 9999, 0), (b" ", 0.05)], ids=[0, 1])


@ENDLESS
def test_the_load_leaves_an_error_that_never_ends(driver, piece, pause):
    with serving(endless_error(piece, pause)) as peer:
        result = driver.run(plan_for(peer.url, timeouts={"first_token": 600}), [ask()])
    assert (symptoms(result), peer.result) == (["requests:http-500:completions:oops"], True)


@ENDLESS
def test_the_controller_leaves_an_error_that_never_ends(piece, pause):
    async def ask_once(url):
        api = ServerApi(Endpoint(url), 10, {})
        try:
            return await api.one_token(None)
        finally:
            await api.close()

    with serving(endless_error(piece, pause)) as peer:
        reply = anyio.run(ask_once, peer.url)
    assert (str(reply), peer.result) == ("HTTP 500: Oops", True)


@ENDLESS
def test_a_reproducer_leaves_an_error_that_never_ends(piece, pause):
    with serving(endless_error(piece, pause)) as peer:
        reply = client.send(peer.url, {"path": "/"})
    assert (reply.status, reply.end, peer.result) == (500, "complete", True)


def test_a_reproducer_reads_a_compressed_stream():
    def script(peer):
        line = peer.accept()
        line.head()
        line.send(head(200, "gzip") + chunk(gzip.compress(STREAM)) + chunk(b""))

    with serving(script) as peer:
        assert client.send(peer.url, {"path": "/"}).data == STREAM
