from math import inf
from random import Random

import pytest

from chaos.evaluate.rates import (
    chances_to_rule_out,
    difference,
    rate_over_blocks,
    ratio_over_blocks,
)


@pytest.mark.parametrize(("count", "chances"), [(1, 1000), (7, 100), (1, 2), (1, 1), (16, 1)])
def test_the_old_rate_would_rarely_survive_that_many_clean_chances(count, chances):
    needed = chances_to_rule_out(count, chances)
    assert (1 - min(1, count / chances)) ** needed <= 0.05
    assert 3 <= needed <= max(3, 3 * chances / count + 1)


def wandering(rng, level, blocks=12, samples=50):
    """Each sample keeps 97% of the last one's deviation, so neighbouring blocks are alike too."""
    deviation, result = rng.gauss(0, 0.2), []
    for _ in range(blocks):
        total = 0
        for _ in range(samples):
            deviation = 0.97 * deviation + rng.gauss(0, 0.05)
            total += level + deviation
        result.append((total, samples))
    return ratio_over_blocks(result)


def test_correlated_noise_is_seldom_a_change_and_a_real_one_is_found():
    rng = Random(1)
    same = [difference(wandering(rng, 1), wandering(rng, 1)) for _ in range(300)]
    slower = [difference(wandering(rng, 1), wandering(rng, 2)) for _ in range(100)]
    assert sum(not change.low < 0 < change.high for change in same) <= 0.03 * len(same)
    assert sum(change.low > 0 for change in slower) >= 90


def test_too_few_blocks_give_a_figure_without_bounds():
    assert ratio_over_blocks([(4, 2), (0, 0), (2, 1)]) == (2, -inf, inf)
    assert ratio_over_blocks([(0, 0)]) is None


def test_a_burst_is_less_sure_than_the_same_count_spread_out():
    spread = rate_over_blocks([(10, 1000)] * 10)
    burst = rate_over_blocks([(100, 1000)] + [(0, 1000)] * 9)
    assert spread.value == burst.value == 0.01
    # The exact Poisson interval of 100 at 99% is 76.1 to 128.8.
    assert (spread.low, spread.high) == pytest.approx((0.00761, 0.01288), rel=0.01)
    assert burst.low == 0
    assert rate_over_blocks([(0, 1000)] * 10).high == pytest.approx(5.3e-4, rel=0.02)
