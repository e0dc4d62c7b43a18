from math import ceil
from random import Random

import msgspec
import pytest

from chaos.evaluate.replica_evaluator import percentiles
from chaos.util.durations import format_latency, parse_duration
from chaos.util.histogram import BOUNDS, Histogram


def histogram(*samples):
    result = Histogram()
    for seconds in samples:
        result.add(seconds)
    return result


def of_format_1(**by_position):
    counts = [by_position.get(f"at_{position}", 0) for position in range(len(BOUNDS) + 1)]
    return msgspec.convert({"counts": counts, "seconds": 1.0}, Histogram)


def test_a_steady_time_is_printed_within_2_percent():
    rng = Random(1)
    for seconds in (*BOUNDS, 0.0201, *(10 ** rng.uniform(-3.9, 3.5) for _ in range(2000))):
        for value in percentiles(histogram(seconds, seconds)).values():
            assert parse_duration(format_latency(value)) == pytest.approx(seconds, rel=0.02)


@pytest.mark.parametrize("spread", [0.01, 0.4, 1.5])
def test_percentiles_are_within_2_percent_of_the_samples_own(spread):
    rng = Random(2)
    samples = [rng.lognormvariate(-2, spread) * rng.choice((1, 1, 30)) for _ in range(1000)]
    counted, ordered = histogram(*samples), sorted(samples)
    for percent in (1, 7, 50, 95, 99, 100):
        exact = ordered[ceil(percent * 10) - 1]
        assert counted.quantile(percent / 100) == pytest.approx(exact, rel=0.02)


def test_the_ends_of_the_range():
    assert histogram().quantile(0.5) is None
    assert histogram(0, 0, 1).quantile(0.5) == 0
    assert histogram(1e9).quantile(1) == pytest.approx(100_000)


def test_merging_is_the_same_as_adding():
    merged = histogram(1, 2)
    for other in histogram(2, 5000), histogram(), histogram(0):
        merged.merge(other)
    assert merged == histogram(0, 1, 2, 2, 5000)


def test_adding_all_at_once_counts_as_adding_each():
    rng = Random(1)
    samples = [0.0, 2000.0, *BOUNDS, *(rng.lognormvariate(-3, 3) for _ in range(500))]
    each, at_once = histogram(*samples), Histogram()
    at_once.add_all(samples)
    assert (at_once.counts, at_once.seconds) == (each.counts, pytest.approx(each.seconds))
    assert each.at_most(BOUNDS) == [sum(s <= bound for s in samples) for bound in BOUNDS]


@pytest.mark.parametrize("kept", [histogram(), histogram(0), histogram(2, 3), of_format_1(at_3=1)])
def test_it_is_read_back_as_it_was_written(kept):
    assert msgspec.json.decode(msgspec.json.encode(kept), type=Histogram) == kept


def test_format_1_keeps_its_wide_buckets_also_when_a_resumed_run_adds_to_it():
    mixed = histogram(0.0035, 0.0035)
    mixed.merge(of_format_1(at_3=2))
    assert mixed.at_most((0.002, 0.003, 0.004)) == [0, 2, 4]
    assert (mixed.samples, mixed.quantile(0.25)) == (4, pytest.approx(0.0025))


@pytest.mark.parametrize("stored", [{"counts": [1], "first": 10**12}, {"counts": [1, 2]}])
def test_unknown_buckets_are_refused(stored):
    with pytest.raises(msgspec.ValidationError, match="unknown buckets"):
        msgspec.convert(stored, Histogram)
