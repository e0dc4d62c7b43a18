import pytest

from chaos.events import LoadStarted, ServerSample
from chaos.target.serve_command import may_schedule_by_priority
from tests.checks.story import Story, attempt

STUCK = ("failed", "stall:mid-stream:chat")
BUSY = ("excused", "stall:overload")
FROZEN = ("failed", "stall:server-frozen")


def judged(*, overtaken, sample=None):
    """A stream that got nothing from second 200 to 230."""
    story = Story()
    for second in range(195, 240) if sample else ():
        story.classifier.stalls.note_sample(ServerSample(second, running=4, **sample(second)))
    story.requests(attempt(215, started=210 if overtaken else 190))
    outcomes = story.requests(attempt(230, "stalled", last_progress=200)).settle(240)
    (outcome,) = outcomes.keys() - {("ok", "ok")}
    return outcome


@pytest.mark.parametrize(
    ("overtaken", "sample", "outcome"),
    [
        (True, None, STUCK),
        (True, lambda s: {"generated_tokens": s, "waiting": 0}, STUCK),
        (True, lambda s: {"generated_tokens": s, "waiting": s % 10 == 0}, STUCK),
        (True, lambda s: {"generated_tokens": s, "waiting": 9}, BUSY),
        (True, lambda s: {"generated_tokens": s, "waiting": 9, "preemptions": 3}, STUCK),
        (True, lambda s: {"generated_tokens": s, "preemptions": s // 20}, BUSY),
        (False, None, BUSY),
        (False, lambda s: {"generated_tokens": s}, BUSY),
        (False, lambda s: {"kv_usage": s / 1000, "waiting": 9}, BUSY),
        (False, lambda s: {"generated_tokens": 7, "waiting": 9}, FROZEN),
        (False, lambda s: {"generated_tokens": 7 if 200 < s < 231 else s}, FROZEN),
    ],
)
def test_stuck_overloaded_or_frozen(overtaken, sample, outcome):
    assert judged(overtaken=overtaken, sample=sample) == outcome


@pytest.mark.parametrize(
    ("own", "others", "waiting", "is_stuck"),
    [
        *[(0, 0, 9, True), (1, 1, 9, True), (-1, -1, 9, True), (-1, 0, 9, True)],
        *[(1, 0, 9, False), (2, 1, 9, False), (0, -1, 9, False)],
        *[(1, 0, 0, True), (0, -1, 0, True)],
        *[(1, 0, None, False), (1, 1, None, True)],
    ],
)
def test_a_queue_may_be_served_by_priority(own, others, waiting, is_stuck):
    story = Story()
    for second in range(195, 330) if waiting is not None else ():
        sample = ServerSample(second, running=4, waiting=waiting, generated_tokens=second)
        story.classifier.stalls.note_sample(sample)
    passed = attempt(320, "no-first-token", last_progress=200, priority=own)
    outcomes = story.requests(attempt(315, started=310, priority=others), passed).settle(330)
    assert (BUSY not in outcomes) == is_stuck


def test_without_metrics_no_priority_excuses_a_stream_that_has_begun():
    frozen = attempt(230, "stalled", last_progress=200, priority=1)
    assert STUCK in Story().requests(attempt(215, started=210), frozen).settle(240)


@pytest.mark.parametrize(
    ("command", "is_stuck"),
    [
        ("/opt/bin/vllm serve /models/priority-bot", True),
        ("python -m vllm.entrypoints.cli.main serve tiny", True),
        ("make serve", False),
        ("vllm serve m --scheduling-policy=priority", False),
        ("vllm serve m --config vllm.yaml", False),
        ("./start.sh", False),
    ],
)
def test_a_server_that_ignores_priorities_has_no_excuse_in_them(command, is_stuck):
    story = Story()
    may = may_schedule_by_priority(command.split())
    story.tell(LoadStarted(0, "m", None, [], [], [], may_schedule_by_priority=may))
    passed = attempt(320, "no-first-token", last_progress=200, priority=1)
    assert (BUSY not in story.requests(attempt(315, started=310), passed).settle(330)) == is_stuck


def test_tokens_for_our_other_requests_show_that_the_server_is_not_frozen():
    story = Story()
    story.classifier.stalls.note_sample(ServerSample(199, running=4))
    for second in range(200, 231):
        story.requests(last_progress=second)
    assert story.requests(attempt(230, "stalled", last_progress=200)).settle(240) == {BUSY: 1}


@pytest.mark.parametrize("has_several", [False, True])
def test_with_no_gauges_only_a_request_for_several_choices_may_be_passed(has_several):
    waiting = attempt(320, "no-first-token", last_progress=200, has_several_choices=has_several)
    outcomes = Story().requests(attempt(215, started=210), waiting).settle(330)
    assert (BUSY if has_several else ("failed", "stall:no-first-token:chat")) in outcomes


def test_a_later_request_that_got_no_token_has_passed_nobody():
    waiting = attempt(320, "no-first-token", last_progress=200)
    fetch = attempt(215, started=210, last_progress=210)
    assert BUSY in Story().requests(fetch, waiting).settle(330)


def test_a_queue_that_forms_with_a_burst_explains_being_passed_by_a_neighbour():
    story = Story()
    for second in range(198, 204):
        waiting = 60 * (second > 200)
        story.classifier.stalls.note_sample(
            ServerSample(second, running=1, waiting=waiting, generated_tokens=second)
        )
    neighbour = attempt(201, started=200.01, last_progress=201)
    waiting = attempt(203.1, "no-first-token", started=200, last_progress=200)
    assert BUSY in story.requests(neighbour, waiting).settle(210)
