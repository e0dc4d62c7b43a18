import json

from chaos.core.recorded_request import RecordedRequest
from chaos.wire import Cue, Resend
from tests.load.peer import plan_for
from tests.mock.harness import in_thread


def test_a_request_waits_for_a_token_or_the_end_of_another(driver):
    def request(name, tokens):
        body = {"prompt": "Hi", "max_tokens": tokens, "stream": True, "ignore_eos": True}
        return RecordedRequest(f"{name}-0", "chat", "/v1/completions", json.dumps(body), 0)

    requests = [request("long", 200), request("during", 1), request("after", 1), request("free", 1)]
    cues = {"during-0": Cue("long-0", 10), "after-0": Cue("long-0", 999), "free-0": Cue("none", 1)}
    with in_thread(token_interval="2ms") as mock:
        sent = driver.resent(
            plan_for(f"http://127.0.0.1:{mock.port}"), Resend(0, requests, cues=cues)
        )
    long, during, after, free = (sent[one.name] for one in requests)
    assert {one.symptom for one in sent.values()} == {"ok"}
    # Nine steps of the mock lie between the first token and the tenth.
    assert during.started >= long.started + 9 * 0.002
    assert after.started >= long.ended
    assert free.started <= during.started <= after.started
