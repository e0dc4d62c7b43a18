from random import Random

import pytest
from msgspec.structs import replace

from chaos.embedded.attempts import attempt_of
from chaos.embedded.reports import Called
from chaos.state.symptoms import symptoms_of, worst_of
from chaos.wire import Profile
from chaos.workloads.answer_flaws import AnswerMarker
from chaos.workloads.threads import GenerateCall, Threads

CALL = GenerateCall("a", "Hi", max_tokens=4, temperature=0, delay=0, linger=0)
WHOLE = Called("a", 1, 3, [2, 3], left=False, is_dead=False, tokens=4, finished=True)


def rounds(seed):
    workload = Threads(Profile("model"), {})
    return [workload.round(Random(f"{seed}/{index}"), 4) for index in range(50)]


def test_rounds_follow_from_the_seed_and_vary():
    calls = [call for one in rounds(1) for call in one]

    assert rounds(1) == rounds(1) != rounds(2)
    assert {len(one) for one in rounds(1)} == {1, 2, 3, 4}
    assert {call.leave for call in calls} == {None, "cancel", "close"}
    assert len({call.id for call in calls}) == len(calls)


@pytest.mark.parametrize(
    ("change", "outcome", "name"),
    [
        ({}, "ok", "ok"),
        ({"left": True, "finished": False}, "abandoned", "cancel-call"),
        ({"finished": False}, "failed", "finish-reason:missing:generate"),
        ({"tokens": 5}, "failed", "usage:over-limit:generate"),
        ({"foreign_id": "b"}, "failed", "stream-id:of-another-request:generate"),
        (
            {"error": ("CancelledError", "")},
            "failed",
            "requests:CancelledError:no-message:generate",
        ),
    ],
)
def test_each_report_has_its_outcome(change, outcome, name):
    assert worst_of(symptoms_of(attempt_of(CALL, replace(WHOLE, **change), AnswerMarker())))[
        :2
    ] == (
        outcome,
        name,
    )


def test_only_the_error_of_a_dead_engine_can_be_excused():
    raised = replace(WHOLE, error=("KeyError", "'a'"))

    assert worst_of(symptoms_of(attempt_of(CALL, raised, AnswerMarker()))).harm is None
    assert (
        worst_of(symptoms_of(attempt_of(CALL, replace(raised, is_dead=True), AnswerMarker()))).harm
        == "error"
    )
