import math
from random import Random

import pytest

from chaos.checks.growth.series import MAX_BUCKETS, Series
from chaos.checks.growth.trend_fit import fit


def fitted(curve, noise=0.1, samples=240):
    """`curve` maps 0..1 to a level. A run makes 1,000 requests."""
    rng, series = Random(1), Series()
    for index in range(samples):
        share = index / samples
        series.add(index, round(1000 * share), curve(share) + rng.gauss(0, noise))
    return fit(series.buckets, least_growth=4)


@pytest.mark.parametrize(
    "curve",
    [
        lambda t: 100 * t,
        lambda t: 100 * t + 500 * (t > 0.3),
        lambda t: 100 * t + 300 * (t * 20 % 1),
        lambda t: 100 * t + 900 * (1 - math.exp(-t / 0.05)),
        lambda t: 100 * max(0, t - 0.4),
    ],
    ids=["plain", "with a step", "under a sawtooth", "after a cache", "starting late"],
)
def test_a_leak_is_found_with_its_slope(curve):
    found = fitted(curve)
    assert found.shape == "growing"
    assert found.low < found.slope == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    "curve",
    [
        lambda t: 0,
        lambda t: -100 * t,
        lambda t: 3 * t,
        lambda t: 100 * (1 - math.exp(-t / 0.5)),
        lambda t: 100 * math.log(t + 0.1),
        lambda t: 100 * min(t, 0.8),
        *(lambda t, at=at: 100 * (t > at) for at in (0.1, 0.5, 0.9)),
        *(lambda t, period=period: 100 * (t / period % 1) for period in (0.03, 0.1, 0.3, 0.52)),
        lambda t: 100 * math.sin(9 * t),
    ],
)
def test_other_shapes_are_no_leak(curve):
    assert fitted(curve).shape != "growing"


def test_a_filling_cache_is_called_slowing():
    assert fitted(lambda t: 100 * (1 - math.exp(-t / 0.3))).shape == "slowing"


def test_random_walks_are_not_taken_for_growth():
    def walk(seed):
        rng, level = Random(seed), [0.0]

        def curve(_):
            level[0] += rng.gauss(0, 5)
            return level[0]

        return curve

    assert sum(fitted(walk(seed)).shape == "growing" for seed in range(200)) <= 1


def test_too_few_samples_give_no_fit():
    assert fitted(lambda t: 100 * t, samples=11) is None


def test_a_long_series_stays_small_and_keeps_its_floor_and_mean():
    series = Series()
    for index in range(50_000):
        series.add(index, index, index % 7)
    assert MAX_BUCKETS // 2 <= len(series.buckets) <= MAX_BUCKETS
    assert sum(bucket.samples for bucket in series.buckets) == 50_000
    assert {(bucket.least, round(bucket.mean)) for bucket in series.buckets} == {(0, 3)}
