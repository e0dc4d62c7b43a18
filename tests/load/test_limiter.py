from itertools import pairwise
from statistics import mean, stdev

import pytest

from chaos.wire import Pace


def test_a_closed_loop_admits_as_many_as_the_pace_allows(driver):
    steps = [Pace(1, 0), Pace(2, 2), "leave", Pace(3, 1), "leave", "leave", Pace(4, None)]
    assert driver.admitted_after(steps, users=7) == [0, 2, 3, 3, 3, 4, 7]


def test_a_user_that_is_stopped_while_waiting_takes_no_place(driver):
    assert driver.admitted_after(["kill", Pace(1, 2)], users=3) == [0, 2]


def test_an_open_loop_admits_only_on_arrivals(driver):
    assert driver.admitted_after([Pace(1, 5, rate=1.0)], users=3) == [0]


def test_arrivals_are_poisson_and_follow_the_seed(driver):
    times = driver.arrivals(seed=1, rate=50, count=3000, users=0)[0]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert [mean(gaps), stdev(gaps)] == pytest.approx([0.02, 0.02], rel=0.1)
    assert driver.arrivals(seed=1, rate=50, count=9, users=0)[0] == times[:10]
    assert driver.arrivals(seed=2, rate=50, count=9, users=0)[0] != times[:10]


def test_an_arrival_that_finds_no_user_is_undelivered(driver):
    assert driver.arrivals(seed=1, rate=50, count=10, users=3)[1:] == (3, [7, 0])
