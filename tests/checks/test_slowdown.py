from random import Random

import pytest

from chaos import events
from tests.checks.story import Story, found

TOKENS = 50


def run(
    story=None,
    *,
    start=100,
    end=400,
    gap=lambda at: 0.02,
    wait=lambda at: 0.1,
    users=lambda at: 16,
    rate=lambda at: None,
    in_flight=None,
    streams=True,
    busiest=lambda at: 0,
    lag=lambda at: 0,
):
    story, rng, due = story or Story(), Random(1), 0.0
    for at in range(start, end, 2):
        flying = (in_flight or users)(at)
        due += 2 * flying / (wait(at) + TOKENS * gap(at)) * rng.uniform(0.7, 1.3)
        done, due = int(due), due % 1
        tally = events.Tally(at, [events.Count("chat", "ok", "", done)], in_flight=flying)
        tally.users, tally.rate, tally.exercised = users(at), rate(at), {"chat": done}
        tally.effort.busiest, tally.lag = busiest(at), lag(at)
        for _ in range(done if streams else 0):
            tally.first_token.add(wait(at) * rng.uniform(0.5, 1.5))
            tally.inter_token.add(gap(at) * rng.uniform(0.9, 1.1))
        story.tell(tally)
    return story


def step(usual, then, since=200, until=1e9):
    return lambda at: then if since <= at < until else usual


SLOW = step(0.02, 0.4)


@pytest.mark.parametrize(
    ("load", "figure"),
    [
        ({"gap": SLOW}, "inter-token"),
        ({"gap": step(0.02, 0.4, since=125)}, "inter-token"),
        ({"gap": SLOW, "users": lambda at: at // 10}, "inter-token"),
        ({"gap": SLOW, "users": step(16, 64, 190, 230)}, "inter-token"),
        ({"gap": SLOW, "streams": False}, "request"),
        ({"wait": step(0.1, 21)}, "first-token"),
        (
            {"gap": SLOW, "rate": lambda at: 5, "users": lambda at: 150, "in_flight": step(6, 100)},
            "inter-token",
        ),
    ],
    ids=["steady", "early", "in a ramp", "in a burst", "not streamed", "first token", "open loop"],
)
def test_a_server_that_becomes_20_times_slower_fails(load, figure):
    assert found(run(**load).end(at=400)) == {f"slowdown:{figure}": "error"}


def test_the_finding_says_when_and_by_how_much():
    (finding,) = run(gap=SLOW).end(at=400).findings
    assert finding.first_at == pytest.approx(200, abs=10)
    assert "rose from 20" in finding.summary
    assert finding.summary.endswith("until the end of the run.")


@pytest.mark.parametrize(
    ("until", "end", "severity"),
    [(210, 400, None), (250, 400, "warning"), (300, 400, "error"), (250, 250, "error")],
)
def test_it_is_an_error_if_it_lasts_a_minute_or_to_the_end(until, end, severity):
    verdict = run(gap=step(0.02, 0.4, until=until), end=end).end(at=end)
    assert found(verdict).get("slowdown:inter-token") == severity


@pytest.mark.parametrize(
    "load",
    [
        {
            "users": lambda at: max(1, 4 * (at - 150)),
            "gap": lambda at: max(1, 4 * (at - 150)) / 500,
        },
        {"users": step(4, 100), "gap": step(0.02, 0.5), "wait": step(0.1, 9)},
        {"users": step(16, 64), "wait": step(0.1, 4)},
        {"rate": step(5, 5.5), "gap": SLOW, "users": lambda at: 150},
        {
            "rate": step(5, 20, 180, 200),
            "gap": step(0.02, 0.4, 180),
            "users": lambda at: 600,
            "in_flight": lambda at: 6 if at < 180 else 780 - at,
        },
        {"gap": SLOW, "busiest": step(0, 0.99)},
        {"gap": SLOW, "lag": step(0, 0.5)},
        {"gap": step(0.00001, 0.02), "wait": step(1.1, 0.1)},
        {"gap": step(0.02, 0.1)},
    ],
    ids=[
        *("ramp", "burst", "queue", "a little past capacity", "backlog of a burst"),
        *("busy tester", "late tester", "chunks in bunches", "five times"),
    ],
)
def test_what_else_slows_requests_is_no_slowdown(load):
    assert found(run(**load).end(at=400)) == {}


@pytest.mark.parametrize("excuses", [["stall"], []])
@pytest.mark.parametrize(("until", "signatures"), [(300, []), (500, ["slowdown:inter-token"])])
def test_a_fault_explains_it_only_while_it_lasts(excuses, until, signatures):
    gap = step(0.02, 0.4, until=until)
    story = run(end=200).fire(200, name="hog", lethal=False, excuses=excuses)
    story = run(story, start=200, end=300, gap=gap).heal(300, name="hog")
    assert list(found(run(story, start=300, end=500, gap=gap).end(at=500))) == signatures


def test_other_users_of_the_server_make_it_a_warning():
    verdict = run(gap=SLOW).tell(events.QuietPoint(400, "shared")).end(at=400)
    assert (verdict.verdict, found(verdict)) == ("pass", {"slowdown:inter-token": "warning"})


def test_a_run_that_ends_just_after_the_step_is_no_pass():
    verdict = run(gap=SLOW, end=226).end(at=226)
    assert (verdict.verdict, found(verdict)) == ("inconclusive", {})
    assert "shortly before the end" in verdict.reasons[0]


@pytest.mark.parametrize(
    ("gap", "is_frozen", "result"),
    [(4, False, "inconclusive"), (0.02, False, "pass"), (4, True, "pass")],
    ids=["slow", "long answers", "a fault"],
)
def test_a_server_too_slow_to_finish_any_request_is_no_pass(gap, is_frozen, result):
    story = run(end=200)
    for at in range(200, 260, 2):
        if is_frozen and at == 250:
            story.fire(at, name="hog", lethal=False, excuses=["stall"])
        story.tell(events.Tally(at, in_flight=16, users=16))
    drained = events.Tally(380)
    drained.inter_token.add_all([gap] * 500)
    assert story.tell(drained).end(at=400).verdict == result


@pytest.mark.parametrize(
    ("load", "is_skipped"), [({}, False), ({"end": 112}, True), ({"lag": lambda at: 0.5}, True)]
)
def test_the_verdict_says_when_it_could_not_be_judged(load, is_skipped):
    assert ("slowdown" in [skip.name for skip in run(**load).end().skipped]) == is_skipped
