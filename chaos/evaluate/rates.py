"""Rates and their uncertainty: whether a defect is gone, and whether a figure has changed."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, exp, fsum, hypot, inf, lgamma, log, log1p, sqrt
from statistics import NormalDist
from typing import NamedTuple

from chaos.evaluate.strength import CONFIDENCE

# A comparison tests a dozen figures at once, so each must be surer than a lone one.
INTERVAL_CONFIDENCE = 0.99
FEWEST_BLOCKS = 3
_LARGEST_EXACT_COUNT = 200
Z = NormalDist().inv_cdf((1 + INTERVAL_CONFIDENCE) / 2)
# Student's t at that confidence, two-sided, by degrees of freedom.
_T = {2: 9.925, 3: 5.841, 4: 4.604, 5: 4.032, 7: 3.499, 9: 3.25, 15: 2.947, 30: 2.75}


def chances_to_rule_out(count: int, chances: int) -> int:
    """How many clean chances rule out a rate of `count` in `chances`, at 95% confidence.

    A chance is a request, a firing of a fault, or a replay. The answer is never under 3, since
    what showed at each of a few chances need not show at every one.
    """
    return ceil(-log(1 - CONFIDENCE) * max(1, chances / count))


def has_jumped(old: int, old_chances: float, new: int, new_chances: float) -> bool:
    """Whether a count's rate has tripled, which chance does not explain (a binomial test).

    It needs fewer occurrences than an interval over blocks, but takes them to be independent.
    """
    if not (new and old_chances and new_chances) or new / new_chances < 3 * old / old_chances:
        return False
    share = old_chances / (old_chances + new_chances)
    return binomial_at_most(old, old + new, share) <= (1 - INTERVAL_CONFIDENCE) / 2


def binomial_at_most(successes: int, trials: int, chance: float) -> float:
    if successes > _LARGEST_EXACT_COUNT:
        spread = sqrt(trials * chance * (1 - chance))
        return NormalDist(trials * chance, spread).cdf(successes + 0.5)

    def chance_of(count: int) -> float:
        ways = lgamma(trials + 1) - lgamma(count + 1) - lgamma(trials - count + 1)
        return exp(ways + count * log(chance) + (trials - count) * log1p(-chance))

    return fsum(map(chance_of, range(successes + 1)))


class Estimate(NamedTuple):
    """A figure and its interval, which is infinite when there was too little to tell."""

    value: float
    low: float
    high: float


def ratio_over_blocks(blocks: Sequence[tuple[float, float]]) -> Estimate | None:
    """Amount per exposure, given both for each successive block of time. None without exposure.

    Samples that are close in time are alike, so only whole blocks count as evidence, and the
    interval widens further where neighbouring blocks are alike too.
    """
    blocks = [(amount, exposure) for amount, exposure in blocks if exposure or amount]
    total, count = fsum(exposure for _, exposure in blocks), len(blocks)
    if total <= 0:
        return None
    ratio = fsum(amount for amount, _ in blocks) / total
    if count < FEWEST_BLOCKS:
        return Estimate(ratio, -inf, inf)
    errors = [amount - ratio * exposure for amount, exposure in blocks]
    squares = fsum(error * error for error in errors)
    correlation = fsum(a * b for a, b in pairwise(errors)) / squares if squares else 0.0
    # Few blocks understate it, by about (1 + 4 r) / n.
    correlation = min(max(correlation + (1 + 4 * correlation) / count, 0.0), 0.9)
    variance = squares * count / (count - 1) * (1 + correlation) / (1 - correlation)
    t = _T[max(degrees for degrees in _T if degrees < count)]
    margin = t * sqrt(variance) / total
    return Estimate(ratio, ratio - margin, ratio + margin)


def rate_over_blocks(blocks: Sequence[tuple[float, float]]) -> Estimate | None:
    """The rate of something counted. It is never surer than if each were independent."""
    if (rate := ratio_over_blocks(blocks)) is None:
        return None
    count, exposure = (fsum(column) for column in zip(*blocks, strict=True))
    low = _poisson_bound(count, -Z) / exposure if count > 0 else 0.0
    high = _poisson_bound(count + 1, Z) / exposure
    return Estimate(rate.value, max(0.0, min(low, rate.low)), max(high, rate.high))


def _poisson_bound(mean: float, z: float) -> float:
    """Byar's approximation."""
    return mean * max(0.0, 1 - 1 / (9 * mean) + z / (3 * sqrt(mean))) ** 3


def difference(old: Estimate, new: Estimate) -> Estimate:
    """New minus old, for independent figures whose intervals may be lopsided."""
    change = new.value - old.value
    down = hypot(new.value - new.low, old.high - old.value)
    up = hypot(new.high - new.value, old.value - old.low)
    return Estimate(change, change - down, change + up)
