import json
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from chaos.load.socket_faults import choose
from chaos.wire import SocketPlan
from chaos.workloads import Request
from chaos.workloads.base import CHAT
from tests.load.peer import ENDING, HEAD, TOKEN, ask, chunk, plan_for, serving, symptoms
from tests.mock.harness import TOOLS, chat

REPLY_UNTIL = {
    "upload": b"",
    "submit": b"",
    "queued": HEAD,
    "waiting": b"",
    "first-token": HEAD + TOKEN,
    "token": HEAD + TOKEN * 4,
    "before-end": HEAD + TOKEN * 7,
}


@pytest.mark.parametrize("phase", REPLY_UNTIL)
@pytest.mark.parametrize("act", ["fin", "rst"])
def test_the_peer_sees_the_disconnect_that_was_asked_for(driver, act, phase):
    def script(peer):
        try:
            line = peer.accept()
            if REPLY_UNTIL[phase]:
                line.answer(REPLY_UNTIL[phase])
        except ConnectionError:
            return "rst"
        ending = line.ending()
        line.socket.close()
        return ending

    with serving(script) as peer:
        batch, rows = driver.run(plan_for(peer.url), [ask(act, phase, stream=phase != "waiting")])
    [attempt] = batch.attempts
    assert (attempt.end, attempt.detail, peer.result) == ("dropped", phase, act)
    assert rows["DROPPED"][:2] == (1, 0)


def test_fin_is_fin_though_bytes_are_unread(driver):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD + TOKEN + chunk(b": " + b"a" * 100_000 + b"\n\n"))
        return line.ending()

    with serving(script) as peer:
        driver.run(plan_for(peer.url), [ask("fin", "first-token")])
    assert peer.result == "fin"


def test_a_disconnect_inside_a_tool_call(driver):
    call = {"index": 0, "id": "1", "function": {"name": "weather", "arguments": '{"ci'}}
    event = {"id": "c", "choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}

    def script(peer):
        line = peer.accept()
        line.answer(HEAD + chunk(f"data: {json.dumps(event)}\n\n".encode()))
        return line.ending()

    drop = SocketPlan("planted", "rst", ("tool-call",))
    with serving(script) as peer:
        request = Request(CHAT, chat(stream=True, **TOOLS), drop=drop)
        assert symptoms(driver.run(plan_for(peer.url), [request])) == ["planted"]
    assert peer.result == "rst"


def test_a_half_closed_client_goes_on_reading(driver):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD + TOKEN)
        ending = line.ending()
        # More than the buffers hold, so this ends only if the client reads.
        line.send(b"a" * 12_000_000)
        line.socket.close()
        return ending

    with serving(script) as peer:
        result = driver.run(plan_for(peer.url), [ask("half-close", "first-token")])
    assert (symptoms(result), peer.result) == (["planted"], "fin")


@pytest.mark.parametrize("phase", ["upload", "first-token"])
@pytest.mark.parametrize("act", ["slow-read", "stop-reading"])
def test_a_slow_reader_gets_the_whole_answer_and_slows_no_later_request(driver, act, phase):
    def script(peer):
        peer.accept().answer(HEAD + TOKEN + chunk(b": " + b"a" * 8000 + b"\n\n") + ENDING)
        peer.accept().answer()

    with serving(script) as peer:
        result = driver.run(plan_for(peer.url), [ask(act, phase, seconds=0.06), ask()])
    assert symptoms(result) == ["ok", "ok"]
    assert [attempt.socket_fault for attempt in result[0].attempts] == ["planted", None]
    assert result[0].first_token.samples == 1


def test_a_trickled_upload_arrives_whole(driver):
    with serving(lambda peer: peer.accept().answer()) as peer:
        result = driver.run(plan_for(peer.url), [ask("trickle", "upload", seconds=0.05)])
    assert (symptoms(result), result[0].attempts[0].socket_fault) == (["ok"], "planted")
    assert peer.result[1] == {"model": "mock", **ask().body}


def test_a_disconnect_does_not_hide_an_earlier_violation(driver):
    def script(peer):
        with suppress(ConnectionError):
            peer.accept().answer(HEAD + chunk(b"data: {\n\n") + TOKEN)

    with serving(script) as peer:
        [attempt] = driver.run(plan_for(peer.url), [ask("rst", "first-token")])[0].attempts
    assert attempt.violations


def test_faults_strike_their_shares_at_phases_that_the_request_has():
    phases = ("submit", "token", "tool-call", "waiting")
    plans = [SocketPlan("a", "fin", phases, 0.1), SocketPlan("b", "rst", phases, 0.3)]
    struck = [choose(plans, {"stream": True}, None, Random(seed)) for seed in range(2000)]
    shares = Counter(socket_fault and socket_fault.fault for socket_fault in struck)
    assert shares == pytest.approx({"a": 200, "b": 600, None: 1200}, rel=0.15)
    assert {socket_fault.phase for socket_fault in struck if socket_fault} == {"submit", "token"}
