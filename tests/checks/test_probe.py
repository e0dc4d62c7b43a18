import pytest
from msgspec.structs import replace

from chaos.events import CausePlanted, Logged, ProbeSample, VictimFate
from chaos.probe.terms import MARK
from chaos.triage import RootCause
from tests.checks.story import Story, attempt, deaths, found, incident

TASK = {"name": "cancel-request-task", "lethal": False, "excuses": []}


def cancellation(at, message=""):
    cause = RootCause("CancelledError", message)
    return Logged(at, replace(incident("cancelled_error", at), root_cause=cause))


@pytest.mark.parametrize("order", [1, -1])
def test_a_cancellation_that_both_sources_show_is_counted_once(order):
    told = [cancellation(200, MARK), cancellation(200), ProbeSample(200, injected=1, unplanned=1)]
    story = Story(sees=("log", "probe")).busy().fire(199, **TASK).tell(*told[::order])
    assert story.history.cancelled_errors == {"injected": 1, "unplanned": 1}
    (finding,) = story.end().findings
    assert finding.count == 1


def test_the_probe_alone_is_enough_to_count_cancellations():
    verdict = Story(sees=("probe",)).busy().tell(ProbeSample(200, unplanned=2)).end()
    assert verdict.totals.cancelled_errors == 2
    assert found(verdict) == {"cancelled_error:escaped": "warning"}


def test_a_task_fault_excuses_no_request_of_the_load():
    story = Story().busy().fire(199, **TASK).requests(attempt(200, "cut"))
    assert [outcome for outcome, _ in story.settle(210) if outcome != "ok"] == ["failed"]


@pytest.mark.parametrize(
    ("got", "released", "expected"),
    [
        ("HTTP 500", True, {}),
        ("HTTP 500", False, {"task:non-streamed-not-aborted@f": "warning"}),
        (None, True, {"task:non-streamed-left-hanging@f": "error"}),
    ],
)
def test_a_victim_must_be_told_and_let_go(got, released, expected):
    fate = VictimFate(200, "f", False, got, released, 9)
    assert found(Story().busy().tell(fate).end()) == expected


@pytest.mark.parametrize(
    ("message", "sees", "expected"),
    [
        (f"odd ({MARK})", ["log"], []),
        ("something else", ["log"], ["root-cause:wrong@raise-in-step"]),
        (None, ["log"], ["root-cause:missing@raise-in-step"]),
        (None, [], []),
    ],
)
def test_the_log_must_name_a_planted_cause(message, sees, expected):
    story = Story(sees=sees).busy().fire(200, name="raise-in-step")
    story.tell(CausePlanted(200, "raise-in-step", MARK)).sign(201, "exit")
    if message:
        cause = RootCause("ValueError", message)
        story.sign(201, "log", replace(incident("engine_death", 201), root_cause=cause))
    assert list(found(story.back(230).heal(230, name="raise-in-step").end())) == expected


def test_a_lethal_fault_that_was_survived_does_not_account_for_a_later_death():
    story = Story().busy().fire(200, name="gpu-memory-hog").heal(230, name="gpu-memory-hog")
    assert deaths(story.sign(500, "exit").back(530).end()) == (0, 1)
