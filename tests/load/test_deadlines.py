import select
import socket
from contextlib import suppress

import pytest

from tests.load.peer import ENDING, HEAD, TOKEN, ask, chunk, event, plan_for, serving, symptoms

SHORT = 0.1
NO_TOKEN, STALL = "stall:no-first-token:completions", "stall:mid-stream:completions"


def test_a_handshake_that_never_ends_misses_the_connect_deadline(driver):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        plan = plan_for(f"https://127.0.0.1:{deaf.getsockname()[1]}", timeouts={"connect": SHORT})
        [attempt] = driver.run(plan, [ask()])[0].attempts
    assert attempt.end == "unreachable"
    assert "timed out" in attempt.detail


@pytest.mark.parametrize("prompt_size", [1, 12_000_000])
def test_a_server_that_never_reads_misses_the_first_token_deadline(driver, prompt_size):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        plan = plan_for(url, timeouts={"first_token": SHORT})
        assert symptoms(driver.run(plan, [ask(prompt="a" * prompt_size)])) == [NO_TOKEN]


@pytest.mark.parametrize(
    ("start", "limit", "symptom"), [(b"", "first_token", NO_TOKEN), (TOKEN, "stall", STALL)]
)
def test_comments_are_not_progress(driver, start, limit, symptom):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD + start)
        with suppress(ConnectionError):
            for _ in range(2000):
                if select.select([line.socket], [], [], 0.01)[0]:
                    return
                line.send(chunk(b": alive\n\n"))
            line.send(ENDING)

    with serving(script) as peer:
        result = driver.run(plan_for(peer.url, timeouts={limit: SHORT}), [ask()])
    assert symptoms(result) == [symptom]


def test_a_flood_does_not_pass_for_our_own_blocked_loop(driver):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD + TOKEN)
        # One byte a chunk keeps the client slower than the server.
        flood = (chunk(b":") + chunk(b"\n")) * 20_000
        with suppress(ConnectionError):
            for _ in range(400):
                line.send(flood)
            line.send(ENDING)

    with serving(script) as peer:
        assert symptoms(driver.run(plan_for(peer.url, timeouts={"stall": SHORT}), [ask()])) == [
            STALL
        ]


def test_our_own_blocked_loop_is_not_a_stall(driver):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD + TOKEN)
        peer.accept()
        line.send(ENDING)

    with serving(script) as peer:
        plan = plan_for(peer.url, timeouts={"stall": 1})
        result = driver.run(plan, [ask()], meanwhile="block_the_loop")
    assert symptoms(result) == ["ok"]
    assert result[0].lag > 0
    assert result[0].attempts[0].blind_for > 1
    assert result[0].inter_token.seconds == 0


@pytest.mark.parametrize(
    ("late", "first_token", "gaps"),
    [
        ([], 2, [1, 10, 1]),
        ([(99, 99.5)], 2, [1, 10, 1]),
        ([(100.5, 101)], None, [1, 10, 1]),
        ([(101.5, 102)], None, [10, 1]),
        ([(102.5, 103)], 2, [1]),
        # The server's own pause counts, though we lagged in the middle of it.
        ([(105, 108)], 2, [1, 10, 1]),
        ([(101.5, 102), (113.5, 114)], None, [10]),
    ],
)
def test_a_time_that_our_lag_may_have_bent_is_left_out(driver, late, first_token, gaps):
    assert driver.latencies(late, 100, 101, [102, 103, 113, 114]) == (first_token, gaps)


def test_endless_headers_are_refused(driver):
    def script(peer):
        with suppress(ConnectionError):
            peer.accept().answer(b"HTTP/1.1 200 OK\r\nx: " + b"a" * 2**20)

    with serving(script) as peer:
        [attempt] = driver.run(plan_for(peer.url), [ask()])[0].attempts
    assert "headers exceed" in attempt.detail


def test_the_end_of_a_run_abandons_a_request_once(driver):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD + TOKEN)
        return line.ending()

    with serving(script) as peer:
        result = driver.run(plan_for(peer.url), [ask(), ask()], meanwhile="abandon_twice")
    assert (symptoms(result), peer.result, result[0].in_flight) == (["end-of-run"], "rst", 0)


def test_our_own_lack_of_files_is_not_the_network(driver):
    with serving(lambda peer: peer.accept().answer()) as peer:
        assert symptoms(driver.run(plan_for(peer.url), [ask()])) == ["ok"]
        result = driver.run_without_files(plan_for(peer.url), [ask()])
    assert symptoms(result) == ["tester-out-of-files"]


def test_a_choice_that_has_not_begun_waits_for_a_first_token(driver):
    def end_one_of_two(peer):
        line = peer.accept()
        line.answer(HEAD + TOKEN + chunk(event("stop")))
        line.ending()

    with serving(end_one_of_two) as peer:
        plan = plan_for(peer.url, timeouts={"stall": 0.5, "first_token": 1})
        [attempt] = driver.run(plan, [ask(n=2)])[0].attempts
    assert (attempt.end, attempt.detail) == ("no-first-token", "waited 1 s")
