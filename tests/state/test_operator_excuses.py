"""What an operator's action excuses, and what it does not."""

import pytest

from chaos.events import ActionFailed
from chaos.protocol import ServerError
from tests.checks.story import Story, attempt, found, refusal

PAUSED = "Generation is paused. Please retry after it resumes."
ABORTED = ("failed", "requests:aborted:chat")


def during(excuses, **fields):
    story = Story().fire(200, name="act", lethal=False, excuses=excuses, **fields)
    return story.heal(205, name="act")


def outcome(story, sent):
    [(result, symptom)] = story.requests(sent).settle(300)
    return result, symptom.removesuffix("@act")


def no_model(name, at=202):
    return refusal(at, 404, f"The model `{name}` does not exist.", "NotFoundError")


@pytest.mark.parametrize(
    ("excuses", "sent", "expected"),
    [
        (["abort"], attempt(201, was_aborted=True), ("excused", "act")),
        # A slow reader learns of it late.
        (["abort"], attempt(230, started=190, was_aborted=True), ("excused", "act")),
        (["abort"], attempt(207, started=206, was_aborted=True), ABORTED),
        (["abort"], attempt(199, was_aborted=True), ABORTED),
        (["stall", "paused"], attempt(201, was_aborted=True), ABORTED),
        (["error", "cut"], attempt(201, was_aborted=True), ("excused", "act")),
        (["paused"], refusal(202, 503, PAUSED, "ServiceUnavailableError"), ("excused", "act")),
        (
            ["paused"],
            attempt(202, error=ServerError(None, "overloaded_error", PAUSED)),
            ("excused", "act"),
        ),
        (["paused"], refusal(207, 503, PAUSED, "Unavailable"), ("failed", "requests:paused")),
        (["paused", "abort"], refusal(202, 500), ("failed", "requests:http-500:chat:no")),
        (["paused", "abort"], attempt(202, "cut"), ("failed", "requests:connection-cut:chat")),
    ],
)
def test_only_the_stated_harm_of_a_request_that_was_open_is_excused(excuses, sent, expected):
    assert outcome(during(excuses), sent) == expected


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (no_model("a1"), "excused"),
        (no_model("a10"), "failed"),
        (no_model("a1", at=210), "failed"),
        (refusal(202, 500, "The model `a1` broke."), "failed"),
    ],
)
def test_a_404_is_excused_for_the_unloaded_adapter_alone(sent, expected):
    assert outcome(during(["no-adapter"], subject="a1"), sent)[0] == expected


@pytest.mark.parametrize(
    ("kind", "other", "is_reported"),
    [
        ("operator:not-aborted", [], True),
        ("operator:not-aborted", ["stall"], False),
        ("operator:not-aborted", ["stall", "paused"], True),
        ("operator:runs-while-paused", ["stall"], True),
    ],
)
def test_a_freeze_explains_only_an_action_that_was_late(kind, other, is_reported):
    story = Story().busy().fire(199, 2, "other", False, other).heal(203, 2, "other")
    verdict = story.tell(ActionFailed(204, "act", kind, "/pause", "Seen.", since=200)).end()
    assert found(verdict) == ({f"{kind}:pause": "error"} if is_reported else {})
