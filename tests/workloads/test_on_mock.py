"""Every workload is silent on a correct server, and finds the defects that it is there for."""

import pytest
from msgspec.structs import replace

from tests.mock.harness import in_thread
from tests.workloads.driver import profile_of, tour

VALID = ["tools", "responses", "sampling", "structured", "pressure", "twins"]
SERVERS = {
    "usual": {},
    "cramped": {
        "max_model_len": 512,
        "max_logprobs": 1,
        "without": ["system-role", "parallel-results", "structured-outputs"],
    },
}


@pytest.fixture(scope="module", params=SERVERS)
def server(request):
    with in_thread(**SERVERS[request.param]) as client:
        yield client, profile_of(client)


@pytest.fixture(scope="module")
def profile():
    with in_thread() as client:
        return profile_of(client)


@pytest.mark.parametrize("name", VALID)
def test_a_correct_server_passes(server, name):
    seen = tour(*server, name, sessions=6 if name == "pressure" else 25)
    assert seen.troubles == {}
    assert seen.counts["exercised"] > 0
    assert seen.counts["refused"] == 0


def test_boundary_values_get_refusals_and_answers(server):
    seen = tour(*server, "boundary", sessions=100)
    assert seen.troubles == {}
    assert min(seen.counts["refused"], seen.counts["exercised"]) > 10


@pytest.mark.parametrize(
    ("defect", "name", "trouble"),
    [
        ("contamination", "chat", "contamination:marker-in-text"),
        ("contaminated-reasoning", "responses", "contamination:marker-in-reasoning"),
        ("contaminated-arguments", "tools", "contamination:marker-in-tool-call"),
        ("prompt-leak", "sampling", "text-leak:text-without-tokens"),
        ("tool-id-repeated", "tools", "tool-calls:id-repeated"),
        ("tool-id-duplicate", "tools", "tool-calls:duplicate-id"),
        ("tool-id-constant", "tools", "tool-calls:id-from-earlier-turn"),
        ("tool-no-name", "tools", "tool-calls:name-missing"),
        ("tool-parser-drops-end", "tools", "tool-calls:arguments-not-json-under-auto"),
        ("tool-bad-json", "tools", "tool-calls:arguments-not-json"),
        ("tool-breaks-schema", "tools", "tool-calls:arguments-break-schema"),
        ("responses-bad-sequence", "responses", "responses-events:sequence-backwards"),
        ("responses-unclosed-item", "responses", "responses-events:item-not-closed"),
        ("responses-delta-mismatch", "responses", "responses-events:text-deltas-differ"),
        ("responses-no-terminal", "responses", "responses-events:terminal-missing"),
        ("responses-double-terminal", "responses", "responses-events:event-after-terminal"),
        ("responses-bad-order", "responses", "responses-events:item-not-added"),
        ("ignores-stop", "sampling", "sampling:stop-ignored"),
        ("ignores-min-tokens", "sampling", "sampling:min-tokens-ignored"),
        ("wrong-echo", "sampling", "sampling:echo-differs"),
        ("ignores-allowed-tokens", "sampling", "sampling:token-not-allowed"),
        ("ignores-bans", "sampling", "sampling:banned-token"),
        ("unlikely-token", "sampling", "sampling:greedy-not-top"),
        ("overfull-logprobs", "sampling", "logprobs:sum-above-one"),
        ("short-prompt-logprobs", "sampling", "logprobs:prompt-length-differs"),
        *(
            ("breaks-structure", "structured", f"structured:breaks-{kind}")
            for kind in ("json-schema", "json-object", "json", "regex", "choice", "grammar")
        ),
        ("stream-differs", "twins", "twins:stream-text-start-added"),
        ("prompt-tokens-differ", "twins", "twins:stream-prompt-tokens"),
    ],
)
def test_a_defect_trips_its_check(profile, defect, name, trouble):
    with in_thread(defect=[defect]) as bad:
        assert trouble in tour(bad, profile, name, 100, until=trouble).troubles


def test_boundary_values_find_a_500(profile):
    with in_thread(defect=["invalid-500"]) as bad:
        assert any(t.startswith("http:500") for t in tour(bad, profile, "boundary", 10).troubles)


def test_a_bad_word_is_found_by_its_tokens(profile):
    with in_thread(defect=["ignores-bans:2"]) as bad:
        assert (
            "sampling:bad-word"
            in tour(bad, profile, "sampling", 200, until="sampling:bad-word").troubles
        )


def test_twins_of_a_model_that_may_vary_are_compared_where_their_tokens_are_equal(profile):
    varying = replace(profile, deterministic=False)
    with in_thread() as good:
        assert tour(good, varying, "twins", 15).troubles == {}
    with in_thread(defect=["stream-drops-text"]) as bad:
        assert "twins:stream-text-start-lost" in tour(bad, varying, "twins", 15).troubles
    with in_thread(defect=["stream-differs"]) as bad:
        assert tour(bad, varying, "twins", 15).troubles == {}
    with in_thread(defect=["prompt-tokens-differ"]) as bad:
        assert "twins:stream-prompt-tokens" in tour(bad, varying, "twins", 15).troubles
