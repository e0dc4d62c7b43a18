import pytest

from chaos.events import Logged
from chaos.triage import Incident, RootCause
from tests.checks.story import Story, found

PAUSED = "Generation is paused. Please retry after it resumes."


@pytest.mark.parametrize(
    ("excuses", "message", "findings"),
    [
        (("paused",), PAUSED, 0),
        (("paused",), "'NoneType' has no len()", 1),
        (("stall",), PAUSED, 1),
    ],
)
def test_a_logged_refusal_is_expected_only_during_a_pause(excuses, message, findings):
    story = Story()
    story.fire(200, name="pause-abort", lethal=False, excuses=excuses)
    story.tell(Logged(201, Incident("exception", 201, ("Error",), RootCause("Error", message), "")))
    story.heal(205, name="pause-abort")
    assert len([name for name in found(story.end()) if name.startswith("exception")]) == findings
