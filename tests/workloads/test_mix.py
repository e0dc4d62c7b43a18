from collections import Counter

import pytest

from chaos.scenario import WorkloadChoice
from chaos.wire import Profile
from chaos.workloads.markers import markers_in
from chaos.workloads.mix import Mix

CHOICES = [WorkloadChoice("chat", 3), WorkloadChoice("completions", 1)]


def requests(count, seed=1, worker=0, **profile):
    mix = Mix(CHOICES, Profile("m", **profile), seed)
    return [next(mix.session(worker, index)[1]) for index in range(count)]


def prompt_of(request):
    return request.body.get("prompt") or request.body["messages"][0]["content"]


def test_a_request_follows_from_seed_worker_and_index():
    assert requests(5) == requests(5)
    assert next(Mix(CHOICES, Profile("m"), 1).session(0, 4)[1]) == requests(5)[4]
    mixed = requests(5) + requests(5, seed=2) + requests(5, worker=1)
    assert len({marker for request in mixed for marker in markers_in(prompt_of(request))}) == 15


def test_weights_are_kept():
    paths = Counter(request.path for request in requests(1000))
    assert paths == pytest.approx({"/v1/chat/completions": 750, "/v1/completions": 250}, rel=0.15)


def test_logprobs_are_asked_for_only_as_far_as_the_server_allows():
    assert not any("logprobs" in request.body for request in requests(50))
    bodies = [r.body for r in requests(100, features=frozenset({"logprobs"}), max_logprobs=2)]
    assert {body.get("top_logprobs", body["logprobs"]) for body in bodies} == {0, 1, 2}


@pytest.mark.parametrize("context", [256, 512, 2048])
def test_a_request_fits_the_context(context):
    for request in requests(300, context_length=context):
        # Two tokens a word, and a hundred for the marker, other scripts and a chat template.
        assert 2 * len(prompt_of(request).split()) + 100 + request.body["max_tokens"] <= context


def test_a_garbled_marker_is_no_marker():
    [marker] = markers_in(prompt_of(requests(1)[0]))
    for at in range(2, len(marker)):
        assert not markers_in(marker[:at] + ("1" if marker[at] == "0" else "0") + marker[at + 1 :])
