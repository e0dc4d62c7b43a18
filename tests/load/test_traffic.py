import time
from dataclasses import replace

import pytest

from chaos.protocol import Violation
from chaos.scenario import WorkloadChoice
from chaos.target.address import has_one_api_server
from chaos.wire import Profile, SocketPlan
from chaos.workloads import Request
from tests.load.peer import ENDING, HEAD, TOKEN, ask, chunk, plan_for, serving, symptoms
from tests.mock.harness import in_thread

SYMPTOMS = {
    "bad-json": "chunk-shape:invalid-json:{}",
    "bad-framing": "sse-framing:stray-line:{}",
    "changing-id": "stream-id:id-changed:{}",
    "bad-index": "choice-index:out-of-range:{}",
    "no-finish-reason": "finish-reason:missing:{}",
    "double-finish-reason": "finish-reason:repeated:{}",
    "no-done": "done-marker:missing:{}",
    "data-after-done": "done-marker:data-after-done:{}",
    "error-event": "requests:error-event:{}:the-server-had-an-error-while",
    "cut-stream": "requests:connection-cut:{}",
    "stall": "stall:mid-stream:{}",
    "keepalive-stall": "stall:mid-stream:{}",
    "endless-event": "size-limit:event-too-large:{}",
    "wrong-usage": "usage:wrong-total:{}",
    "exceeds-max-tokens": "usage:over-max-tokens:{}",
    "http-500": "requests:http-500:{}:the-server-had-an-error-while",
    "uninvited-400": "requests:http-400:{}:object-is-not-subscriptable",
    "missing-logprobs": "logprobs:missing:{}",
    "short-logprobs": "logprobs:fewer-than-usage:{}",
    "nan-logprob": "logprobs:not-finite:{}",
    "positive-logprob": "logprobs:above-zero:{}",
}
QUIRKS = ["crlf", "comments", "tiny-writes", "multi-token-chunks", "close-delimited"]


def against(mock, **fields):
    return plan_for(f"http://127.0.0.1:{mock.port}", **fields)


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("defect", SYMPTOMS)
def test_each_defect_gives_its_symptom(driver, defect, api):
    timeouts = {"stall": 0.1} if "stall" in defect else {}
    with in_thread(defect=[defect]) as mock:
        # With this seed both workloads ask for a short answer, which meets max_tokens.
        plan = against(mock, workloads=[WorkloadChoice(api)], timeouts=timeouts, seed=11)
        result = driver.run(plan)
    assert symptoms(result) == [SYMPTOMS[defect].format(api)]
    assert result[0].attempts[0].sent.startswith("POST /v1/")
    # Locust counts it as failed only once the controller has found no excuse.
    assert result[1]["POST"][:2] == (1, 0)


@pytest.mark.parametrize("quirk", [None, *QUIRKS])
def test_each_quirk_is_ok(driver, quirk):
    with in_thread(quirk=[quirk] if quirk else []) as mock:
        result = driver.run(against(mock), sessions=4)
    assert symptoms(result) == ["ok"] * 4
    assert {attempt.api for attempt in result[0].attempts} == {"chat", "completions"}


def test_the_tokens_of_a_stream_are_counted_however_many_a_chunk_holds(driver):
    def tokens_and_gaps(*quirks):
        with in_thread(quirk=list(quirks)) as mock:
            batch, _ = driver.run(against(mock, seed=1), sessions=8)
        timed = [attempt for attempt in batch.attempts if attempt.stream_gaps]
        tokens = sum(attempt.output_tokens - 1 for attempt in timed)
        return tokens / sum(attempt.stream_gaps for attempt in timed)

    assert tokens_and_gaps() == pytest.approx(1, rel=0.2)
    assert tokens_and_gaps("multi-token-chunks") == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize(("key", "symptom"), [("sesame", "ok"), ("barley", "requests:denied-401")])
def test_the_api_key(driver, key, symptom):
    with in_thread(api_key="sesame") as mock:
        plan = against(mock, endpoint={"headers": {"authorization": f"Bearer {key}"}})
        assert symptoms(driver.run(plan)) == [symptom]


def test_the_same_seed_gives_the_same_requests_and_faults(driver):
    def sent(seed):
        def script(peer):
            return [peer.accept().answer(refusal)[1] for _ in range(6)]

        with serving(script) as peer:
            faults = [SocketPlan("trickle", "trickle", ("upload",), share=0.5)]
            batch, _ = driver.run(plan_for(peer.url, seed=seed, socket_faults=faults), sessions=6)
        return peer.result, [attempt.socket_fault for attempt in batch.attempts]

    refusal = b"HTTP/1.1 429 Slow\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
    first = sent(5)
    assert set(first[1]) == {"trickle", None}
    assert first == sent(5)
    assert first[0] != sent(6)[0]


def test_the_table_has_the_first_token_and_the_whole_stream(driver):
    def script(peer):
        line = peer.accept()
        line.answer(HEAD)
        for piece in (TOKEN, ENDING):
            # The server's slowness is the input here, and only lower bounds are asserted.
            time.sleep(0.05)
            line.send(piece)

    with serving(script) as peer:
        batch, rows = driver.run(plan_for(peer.url), [ask()])
    assert (rows["TTFT"][:2], rows["POST"][:2], rows["total"]) == ((1, 0), (1, 0), 1)
    assert rows["TTFT"][2] == round(batch.first_token.seconds * 1000) >= 50
    assert rows["POST"][2] >= 100
    assert batch.first_token.seconds + batch.inter_token.seconds <= (rows["POST"][2] + 1) / 1000


def test_the_table_stays_bounded(driver):
    history, requests, failures = driver.table_sizes_after(10_000)
    assert len(history) <= 2000
    assert (history[0], history[-1]) == ({"time": 0}, {"time": 9999})
    for per_second in (requests, failures):
        assert len(per_second) <= 120
        assert set(range(9980, 10_000)) <= set(per_second)


def test_a_reply_to_an_unknown_field_need_only_be_json(driver):
    def script(peer):
        line = peer.accept()
        for data in (b"{}", b"{}", b"{"):
            line.answer(HEAD + chunk(b"data: %b\n\n" % data) + chunk(b""))

    unknown = replace(ask(terse=True), has_unknown_reply=True)
    with serving(script) as peer:
        result = driver.run(plan_for(peer.url), [ask(), unknown, unknown])
    wrong = "chunk-shape:{}:completions".format
    assert symptoms(result) == [wrong("wrong-shape"), "ok", wrong("invalid-json")]


def knows_why(_):
    return [Violation("twins", "reused-id-text-start-added", "It starts with another's token.")]


def test_a_workloads_own_check_names_an_answer_whose_count_is_wrong(driver):
    request = replace(ask(stream_options={"include_usage": True}), verify=knows_why)
    with serving(lambda peer: peer.accept().answer()) as peer:
        [attempt] = driver.run(plan_for(peer.url), [request])[0].attempts
    assert [violation.check for violation in attempt.violations] == ["twins", "usage"]


def test_pictures_neither_swell_a_bundle_nor_push_out_the_other_requests(driver):
    sizes = driver.recalled([100, 2**20] * 40)
    assert (sizes.count(100), sizes.count(2**20)) == (40, 6)


def test_the_copies_of_a_request_are_open_at_once(driver):
    def script(peer):
        lines = [peer.accept() for _ in range(3)]
        bodies = [line.request()[1] for line in lines]
        for line in lines:
            line.send(HEAD + TOKEN + ENDING)
        return bodies

    with serving(script) as peer:
        result = driver.run(plan_for(peer.url), [replace(ask(), copies=2)])
    assert peer.result == [peer.result[0]] * 3
    assert symptoms(result) == ["ok"] * 3
    assert len({attempt.name for attempt in result[0].attempts}) == 3


@pytest.mark.parametrize(
    ("command", "is_owed"),
    [("vllm serve m", True), ("vllm serve m --data_parallel_size=2", False), ("./serve.sh", False)],
)
def test_a_server_with_one_store_must_find_what_it_stored(driver, command, is_owed):
    profile = Profile("mock", has_one_store=has_one_api_server(command.split()))
    fetch = Request("/v1/responses/resp_1", {}, method="GET", previous_id="resp_1")
    with in_thread() as mock:
        (symptom,) = symptoms(driver.run(against(mock, profile=profile), [fetch]))
    assert symptom.startswith("requests:http-404:responses-fetch" if is_owed else "invited")
