"""Messages and stored Responses pass on a correct mock, and each of its defects is found."""

from random import Random

import pytest
from msgspec.structs import replace

from chaos.mock.defects import DEFECTS
from chaos.protocol import Traits
from chaos.workloads import WORKLOADS
from chaos.workloads.base import Place
from tests.mock.harness import in_thread
from tests.workloads.driver import fit_of, tour

STORED = "stored-responses"
WANTED = [name for kind in ("messages", STORED) for name in WORKLOADS[kind].features_to_try({})]
FOUND = {
    "messages-only-start": "messages-events:stop-missing",
    "messages-no-start": "messages-events:start-not-first",
    "messages-no-delta": "messages-events:message-delta-missing",
    "messages-double-stop": "messages-events:event-after-stop",
    "messages-no-block-start": "messages-events:block-not-started",
    "messages-no-block-stop": "messages-events:block-not-stopped",
    "messages-bad-index": "messages-events:block-index",
    "messages-wrong-delta": "messages-events:delta-in-wrong-block",
    "messages-bad-stop-reason": "finish-reason:unknown",
    "messages-bad-stop-sequence": "finish-reason:unknown-stop-sequence",
    "messages-call-ends-turn": "finish-reason:end-turn-despite-calls",
    "messages-bad-input": "tool-calls:arguments-not-json",
    "messages-no-usage": "usage:missing",
    "messages-usage-changes": "usage:prompt-tokens-changed",
    "messages-miscounted": "usage:count-differs",
    "exceeds-max-tokens": "usage:over-max-tokens",
    "ignores-stop": "sampling:stop-ignored",
    "tool-id-duplicate": "tool-calls:duplicate-id",
    "contamination": "contamination:marker-in-text",
    "stored-text-lost": "stored-responses:text-differs",
    "stored-wrong-id": "stored-responses:wrong-id",
    "stored-wrong-status": "stored-responses:end-differs",
    "stored-event-skipped": "responses-events:created-not-first",
    "stored-history-lost": "stored-responses:history-lost",
    "stored-cancel-ignored": "stored-responses:cancel-ignored",
    "stored-unasked": "stored-responses:stored-unasked",
}


@pytest.fixture(scope="module")
def profile():
    with in_thread() as client:
        model, fit = fit_of(client, WANTED)
    return replace(fit.profile(model), traits=Traits(well_formed_tool_calls=True))


def test_messages_pass_with_every_part(profile):
    with in_thread() as client:
        seen = tour(client, profile, "messages", 50)
    assert seen.troubles == {}
    sent = " ".join(f"{request.path} {request.body}" for request in seen.requests)
    parts = ("count_tokens", "tool_result", "'any'", "adaptive", "budget_tokens", "stop_sequences")
    assert [part for part in parts if part not in sent] == []


def test_stored_responses_pass_with_every_part(profile):
    with in_thread(token_interval="1ms") as client:
        seen = tour(client, profile, STORED, 24)
    assert seen.troubles == {}
    assert seen.counts["exercised"] >= 24
    sent = " ".join(f"{request.path} {request.body}" for request in seen.requests)
    parts = ("/cancel", "previous_response_id", "starting_after", "'background': True")
    assert [part for part in parts if part not in sent] == []


@pytest.mark.parametrize("defect", FOUND)
def test_a_defect_is_found(profile, defect):
    name = STORED if defect.startswith("stored-") else "messages"
    # A Response must still be running when its cancel comes.
    with in_thread(defect=[defect], token_interval="5ms" if "cancel" in defect else "0") as bad:
        assert FOUND[defect] in tour(bad, profile, name, 150, until=FOUND[defect]).troubles


def test_every_defect_of_theirs_is_tried():
    assert {name for name in DEFECTS if name.startswith(("messages-", "stored-"))} <= set(FOUND)


@pytest.mark.parametrize(
    ("without", "feature", "remedy"),
    [
        ("messages", "messages", "expose /v1/messages"),
        ("responses-store", "responses-fetch", "VLLM_ENABLE_RESPONSES_API_STORE=1"),
    ],
)
def test_a_server_that_lacks_one_is_told_the_remedy(without, feature, remedy):
    with in_thread(without=[without]) as client:
        _, fit = fit_of(client, [feature])
    assert remedy in fit.lacks[feature]


def test_a_server_that_forgets_is_no_alarm_and_no_proof(profile, monkeypatch):
    monkeypatch.setattr("chaos.mock.response_store.MAX_STORED", 0)
    with in_thread() as client:
        seen = tour(client, profile, STORED, 6)
    assert (seen.troubles, seen.counts["exercised"]) == ({}, 0)
    assert seen.counts["refused"] >= 6


def test_what_a_run_stores_hardly_grows_with_its_length_or_its_workers(profile):
    def stored_by(sessions, workers):
        workload, rng = WORKLOADS[STORED](profile, {}), Random(0)
        workload.place = Place(workers=workers)
        firsts = (next(workload.session(rng)) for _ in range(sessions // workers))
        return workers * sum(request.body["store"] for request in firsts)

    assert stored_by(24, 1) == 24
    assert 100 < stored_by(5000, 1) < 200
    assert stored_by(5000, 8) < 250
