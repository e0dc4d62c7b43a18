from itertools import islice

import pytest

from chaos.config.shape import level_at, peak_users
from chaos.faults.schedule import schedule
from chaos.run.run_clock import RunClock
from chaos.scenario import Duration, FaultChoice, Moment, Scenario, Stage
from chaos.util import clock


def times(*choices, seed=1, duration=100):
    return [(due.at, due.choice.name) for due in islice(schedule(choices, seed, duration), 500)]


def test_faults_come_in_order_and_within_the_run():
    timed = FaultChoice("a", at=[Moment("50%"), Moment("10s")])
    repeating = FaultChoice("b", every=Duration(40))
    assert times(timed, repeating) == [(10, "a"), (40, "b"), (50, "a"), (80, "b")]


def test_faults_without_a_time_are_spread_over_the_run():
    assert times(*map(FaultChoice, "abc")) == [(25, "a"), (50, "b"), (75, "c")]


def test_random_times_follow_from_the_seed():
    choice = FaultChoice("a", random=Duration(1))
    assert times(choice) == times(choice) != times(choice, seed=2)
    assert 70 < len(times(choice)) < 130


def test_a_run_without_an_end_has_a_schedule_without_one():
    assert times(FaultChoice("a", every=Duration(60)), duration=None)[-1] == (30_000, "a")


STAGED = Scenario(
    users=10,
    stages=[Stage(kind, Duration(10)) for kind in ("ramp", "hold", "burst", "idle")],
)


@pytest.mark.parametrize(
    ("elapsed", "users"), [(0, 1), (5, 5), (10, 10), (25, 40), (35, 0), (45, 5), (4025, 40)]
)
def test_stages_repeat(elapsed, users):
    assert level_at(STAGED, elapsed) == (users, None)


def test_there_are_users_for_the_highest_stage():
    assert peak_users(STAGED) == 40


def test_a_rate_ramps_and_implies_users():
    scenario = Scenario(rate=4, stages=[Stage("ramp", Duration(10))])
    assert level_at(scenario, 5) == (120, 2)
    assert level_at(scenario, 0).rate > 0


def test_the_run_clock_stands_still_while_anything_holds_it(monkeypatch):
    now = [0]
    monkeypatch.setattr(clock, "now", lambda: now[0])
    run_clock = RunClock()
    now[0] = 50
    run_clock.start()
    now[0] = 53
    with run_clock.paused():
        with run_clock.paused():
            now[0] = 60
        now[0] = 70
    now[0] = 72
    assert run_clock.elapsed == 5
