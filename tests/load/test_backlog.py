"""Chunks wait to be checked in a row. That must change nothing that is found or timed."""

import pytest

from chaos.load.response import Response
from chaos.protocol import Limits, Traits, open_reader
from tests.load.peer import HEAD, TOKEN, ask, chunk, plan_for, serving, symptoms

BROKEN = chunk(b"data: {broken}\n\n")


def streaming(**limits):
    request = ask()
    reader = open_reader(request.path, request.body, Traits(limits=Limits(**limits)))
    response = Response(reader)
    response.expect(10.0)
    response.feed(HEAD, 10.0)
    return response, reader


def test_each_chunk_keeps_its_time_and_none_goes_back():
    response, _ = streaming()
    for came in (9.0, 11.0, 13.0, 12.0):
        response.feed(TOKEN, came)
    assert response.reader.token_times == [10.0, 11.0, 13.0, 13.0]


def test_the_last_chunks_of_a_request_that_is_left_are_checked():
    response, reader = streaming()
    response.feed(TOKEN + BROKEN, 11.0)
    response.release()
    assert [found.detail for found in reader.violations] == ["invalid-json"]


def test_a_flood_is_refused_though_nobody_looks():
    response, reader = streaming(stream_bytes=1000)
    assert not all(response.feed(TOKEN, 11.0) for _ in range(200_000 // len(TOKEN)))
    assert reader.refused


def test_a_readers_crash_is_for_its_user_and_not_for_whoever_looked():
    response, reader = streaming()
    reader.feed_all = lambda _: 1 / 0
    response.feed(TOKEN, 11.0)
    assert response.reader.token_times == []
    with pytest.raises(ZeroDivisionError):
        response.feed(TOKEN, 12.0)
    with pytest.raises(ZeroDivisionError):
        response.release()


def test_a_broken_chunk_before_a_stall_is_found(driver):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD + TOKEN + BROKEN)
        line.ending()

    with serving(script) as peer:
        result = driver.run(plan_for(peer.url, timeouts={"stall": 0.1}), [ask()])
    assert (symptoms(result), result[0].attempts[0].end) == (
        ["chunk-shape:invalid-json:completions"],
        "stalled",
    )


def test_a_batch_tells_of_the_tokens_of_an_open_stream(driver):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD + TOKEN)
        line.ending()

    with serving(script) as peer:
        batch = driver.progress_of_an_open_stream(plan_for(peer.url), ask())
    assert (batch.in_flight, batch.last_progress > 0) == (1, True)
