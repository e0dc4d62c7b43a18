"""Each defect shows, and shows as what its name says."""

import http.client

import pytest

from chaos.mock.defects import DEFECTS
from chaos.protocol import Limits, Traits, open_reader
from tests.mock.harness import (
    CHAT,
    COMPLETIONS,
    LONG,
    RESPONSES,
    STREAM,
    TOOLS,
    chat,
    in_thread,
    until,
)

CHATTY = (CHAT, chat(max_tokens=8, logprobs=True, top_logprobs=2, **STREAM))
PLAIN = [
    CHATTY,
    (
        COMPLETIONS,
        {"prompt": "Once upon a time there was a mill by a river", "logprobs": 2, **STREAM},
    ),
]
CALLS = [(CHAT, chat(tool_choice="required", **TOOLS, **STREAM))]
RESPONSE = [(RESPONSES, {"input": "Hi", "stream": True})]
TRIPS = {
    "bad-json": ("chunk-shape", PLAIN + RESPONSE),
    "bad-framing": ("sse-framing", PLAIN + RESPONSE),
    "changing-id": ("stream-id", PLAIN),
    "bad-index": ("choice-index", PLAIN),
    "no-finish-reason": ("finish-reason", PLAIN),
    "double-finish-reason": ("finish-reason", PLAIN),
    "no-done": ("done-marker", PLAIN),
    "data-after-done": ("done-marker", PLAIN),
    "missing-logprobs": ("logprobs", PLAIN),
    "short-logprobs": ("logprobs", PLAIN),
    "nan-logprob": ("logprobs", PLAIN),
    "positive-logprob": ("logprobs", PLAIN),
    "wrong-usage": ("usage", PLAIN + RESPONSE),
    "exceeds-max-tokens": ("usage", [CHATTY]),
    "prompt-leak": ("text-leak", PLAIN),
    "tool-id-repeated": ("tool-calls", CALLS),
    "tool-id-duplicate": ("tool-calls", CALLS),
    "tool-no-name": ("tool-calls", CALLS),
    "tool-parser-drops-end": ("tool-calls", CALLS),
    "tool-bad-json": ("tool-calls", CALLS),
    "tool-breaks-schema": ("tool-calls", CALLS),
} | {name: ("responses-events", RESPONSE) for name in DEFECTS if name.startswith("responses-")}


@pytest.mark.parametrize("name", TRIPS)
def test_a_defect_trips_its_check_and_no_other(name):
    check, requests = TRIPS[name]
    with in_thread(defect=[name]) as mock:
        for path, body in requests:
            assert {each.check for each in mock.read(path, body).violations} == {check}, path


@pytest.mark.parametrize(("name", "status"), [("http-500", 500), ("uninvited-400", 400)])
def test_every_nth_request_is_struck_and_probes_are_spared(name, status):
    with in_thread(defect=[f"{name}:2"]) as mock:
        got = [mock.send(CHAT, chat(max_tokens=most))[0] for most in (2, 1, 2, 1, 2, 2)]
    assert got == [200, 200, status, 200, 200, status]


def test_error_event():
    with in_thread(defect=["error-event"]) as mock:
        assert mock.read(*CHATTY).error.code == 500


@pytest.mark.parametrize(
    ("name", "logged"),
    [("cut-stream", ""), ("cancelled-error", "CancelledError"), ("cancel-scope", "cancel scope")],
)
def test_cut_streams(name, logged, capfd):
    with in_thread(defect=[name]) as mock, pytest.raises(http.client.IncompleteRead):
        mock.send(*CHATTY)
    assert logged in capfd.readouterr().out


def test_a_cancellation_that_is_only_logged(capfd):
    with in_thread(defect=["cancelled-error-logged"]) as mock:
        assert mock.text(*CHATTY)
    assert capfd.readouterr().out.count("CancelledError") == 1


@pytest.mark.parametrize("name", ["stall", "keepalive-stall"])
def test_one_stream_stalls_while_others_flow(name):
    with (
        in_thread(defect=[name], token_interval="1ms") as mock,
        mock.open(COMPLETIONS, LONG) as stuck,
    ):
        assert stuck.read1().startswith(b"data: ")
        mock.text(COMPLETIONS, {"prompt": "Hi", "max_tokens": 9})
        assert mock.metric("generation_tokens_total") == 1 + 9
        if name == "keepalive-stall":
            assert stuck.read(28) == b": keep-alive\n\n" * 2


def test_an_endless_event_reaches_the_readers_limit():
    reader = open_reader(COMPLETIONS, LONG, Traits(limits=Limits(event_bytes=2**20)))
    with in_thread(defect=["endless-event"]) as mock, mock.open(COMPLETIONS, LONG) as response:
        reader.feed(response.read(2**21), 0.0)
    assert [each.detail for each in reader.violations] == ["event-too-large"]


def test_wrong_words(mock):
    marker = "q7x" * 9
    with in_thread(defect=["contamination", "breaks-structure"]) as bad:
        assert bad.text(CHAT, chat(f"My marker is {marker} today"))
        assert marker in bad.text(CHAT, chat())
        assert bad.text(CHAT, chat(structured_outputs={"choice": ["a"]})) != "a"
    with in_thread(defect=["stream-differs"]) as bad:
        assert mock.text(CHAT, chat()) == bad.text(CHAT, chat()) != bad.text(CHAT, chat(**STREAM))


def leave_early(mock):
    with mock.open(COMPLETIONS, LONG) as response:
        response.read1()


def test_what_an_abort_leaves_behind():
    short = LONG | {"max_tokens": 5}
    with in_thread(defect=["kv-leak", "differs-after-abort"], token_interval="1ms") as mock:
        before = mock.text(COMPLETIONS, short)
        leave_early(mock)
        until(lambda: mock.metric("num_requests_running") == 0)
        assert mock.metric("kv_cache_usage_perc") > 0
        assert mock.text(COMPLETIONS, short) != before


def test_no_abort():
    with in_thread(defect=["no-abort"], token_interval="1ms") as mock:
        leave_early(mock)
        left_at = mock.metric("generation_tokens_total")
        until(lambda: mock.metric("generation_tokens_total") > left_at + 20)
        assert mock.metric("num_requests_running") == 1


def test_hang():
    with in_thread(defect=["hang:1"]) as mock:
        mock.text(COMPLETIONS, {"prompt": "Hi", "max_tokens": 4})
        with mock.open(COMPLETIONS, LONG):
            assert [mock.send("/health")[0] for _ in range(5)] == [200] * 5
            assert mock.metric("generation_tokens_total") == 4
            # A counter that rose would pass for work, and the hang for a slow start.
            prompt_tokens = mock.metric("prompt_tokens_total")
            with mock.submit(LONG):
                until(lambda: mock.metric("num_requests_waiting"))
                assert mock.metric("prompt_tokens_total") == prompt_tokens


@pytest.mark.parametrize(
    ("name", "provoke", "cause"),
    [
        ("engine-death", lambda mock: mock.send(*CHATTY), "illegal memory access"),
        ("die-on-first-request", lambda mock: mock.send(CHAT, chat(max_tokens=1)), "TypeError"),
        ("die-on-disconnect", leave_early, "KeyError"),
        ("invalid-kills", lambda mock: mock.send(CHAT, chat(top_p=9)), "OverflowError"),
    ],
)
def test_deaths_log_their_cause(name, provoke, cause, capfd):
    with in_thread(defect=[name]) as mock:
        provoke(mock)
        until(lambda: mock.send("/health")[0] == 503)
    assert cause in capfd.readouterr().out


def test_invalid_500():
    with in_thread(defect=["invalid-500"]) as mock:
        assert [mock.send(CHAT, chat(top_p=value))[0] for value in (9, 1)] == [500, 200]


def test_lying_health():
    with in_thread(defect=["lying-health", "engine-death"]) as mock:
        assert mock.send(CHAT, chat())[0] == mock.send(CHAT, chat(max_tokens=1))[0] == 500
        assert mock.send("/health")[0] == 200


def test_clients_hang_after_a_death():
    with (
        in_thread(defect=["hang-clients-on-death", "engine-death"]) as mock,
        mock.submit(LONG) as sock,
    ):
        until(lambda: mock.send("/health")[0] == 503)
        assert sock.recv(4096).endswith(b"chunked\r\n\r\n")
        assert mock.metric("num_requests_running") == 1
