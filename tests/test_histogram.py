from random import Random

import pytest

from chaos.histogram import BOUNDS, Histogram


def histogram(*samples):
    result = Histogram()
    for seconds in samples:
        result.add(seconds)
    return result


def test_quantiles():
    even = histogram(*(n / 1000 for n in range(1, 1001)))
    assert [even.quantile(q) for q in (0.5, 0.99)] == pytest.approx([0.5, 0.99], rel=0.01)
    assert histogram().quantile(0.5) is None
    assert histogram(1e6).quantile(1) == BOUNDS[-1]


def test_merging_is_the_same_as_adding():
    merged = histogram(0, 2)
    merged.merge(histogram(2, 5000))
    assert merged == histogram(0, 2, 2, 5000)


def test_adding_all_at_once_counts_as_adding_each():
    rng = Random(1)
    samples = [0.0, 2000.0, *BOUNDS, *(rng.lognormvariate(-3, 3) for _ in range(500))]
    each, at_once = Histogram(), Histogram()
    for sample in samples:
        each.add(sample)
    at_once.add_all(samples)
    assert (at_once.counts, at_once.seconds) == (each.counts, pytest.approx(each.seconds))
