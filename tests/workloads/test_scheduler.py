import pytest
from msgspec.structs import replace

from chaos.core.calibration import Calibration
from chaos.protocol import Answer, Choice
from chaos.wire import Profile
from chaos.workloads import Request
from chaos.workloads.base import COMPLETIONS
from chaos.workloads.scheduler import RAW_LOGPROBS, Scheduler
from tests.mock.harness import in_thread
from tests.workloads.driver import profile_of, tour

EXACT = Calibration(4, 1e-6, 0.25, 4)
PROFILE = Profile("m", 64, 20, frozenset({RAW_LOGPROBS}), calibration=EXACT, random_weights=True)
SAID = Choice(prompt_ids=[1, 2, 3], token_ids=[4, 5], logprobs=[-4, -5], prompt_logprobs=[-2, -3])


def follow_up(profile=PROFILE, **body):
    request = Request(COMPLETIONS, {"prompt": [1, 2, 3], "temperature": 1} | body)
    return list(Scheduler(profile, {}).follow_up(request, Answer([SAID])))


@pytest.mark.parametrize(
    ("scores", "details"),
    [
        ([-2.1, -3, -4, -5.2], []),
        ([-2, -3, -4, -6], ["exact-answer"]),
        ([-2, -4, -5, -6], ["exact-prompt"]),
    ],
)
def test_a_single_token_that_scores_otherwise_is_a_violation(scores, details):
    (scoring,) = follow_up(model="adapter")
    assert (scoring.body["prompt"], scoring.body["model"]) == ([1, 2, 3, 4, 5], "adapter")
    found = scoring.verify(Answer([Choice(prompt_logprobs=scores)]))
    assert [violation.detail for violation in found] == details


@pytest.mark.parametrize(
    "change",
    [
        {"random_weights": False},
        {"calibration": replace(EXACT, noise=0.1)},
        {"features": frozenset()},
    ],
)
def test_nothing_is_scored_where_a_difference_would_prove_nothing(change):
    assert follow_up(replace(PROFILE, **change)) == []


def test_a_grammar_and_a_scoring_are_not_scored():
    assert follow_up(structured_outputs={"regex": "a"}) == []
    (scoring,) = follow_up()
    assert list(Scheduler(PROFILE, {}).follow_up(scoring, Answer([SAID]))) == []


def test_a_correct_server_passes():
    with in_thread() as client:
        seen = tour(client, profile_of(client), "scheduler", sessions=60)
    assert (seen.troubles, len(seen.requests)) == ({}, 60)
