"""Whether a series grows steadily with the requests made. docs/leaks.md explains the method."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, takewhile
from math import sqrt
from statistics import fmean, median
from typing import Literal, NamedTuple

from chaos.checks.growth.series import Bucket

TrendShape = Literal["growing", "slowing", "no-trend"]

BLOCKS = 12
# Student's t at 99.9%, one-sided, for the 9 rises that are left after trimming.
_T = 4.501
# What steady growth keeps of its pace from one half of a whole window to the next.
_PACE_KEPT = 0.75


class Fit(NamedTuple):
    shape: TrendShape
    # Growth per request, and its 99.8% interval.
    slope: float
    low: float
    high: float
    requests_per_second: float
    since: float


class _Block(NamedTuple):
    at: float
    requests: float
    level: float


def fit(buckets: Sequence[Bucket], least_growth: float, by_floor: bool = True) -> Fit | None:
    """None without enough data. Growth under `least_growth` in all counts as none."""
    # The end of a run, where the load drains away, would look like a fall.
    end = 0.99 * buckets[-1].requests + 0.01 * buckets[0].requests
    buckets = list(takewhile(lambda bucket: bucket.requests < end, buckets))
    blocks = _blocks(buckets, by_floor)
    levels = [block.level for block in blocks]
    # Growth must dwarf the deepest fall, or it may be one tooth of a saw.
    falls = (peak - level for peak, level in zip(accumulate(levels, max), levels, strict=True))
    least_growth = max(least_growth, 3 * max(falls, default=0))
    whole = _fit_blocks(blocks, least_growth, _PACE_KEPT)
    if whole is None or whole.shape == "growing":
        return whole
    # A leak may start late, or show only once the caches are full.
    later_half = _blocks(buckets[len(buckets) // 2 :], by_floor)
    late = _fit_blocks(later_half, least_growth, sqrt(_PACE_KEPT))
    # A second look is a second chance of a false alarm, so it must be twice as clear.
    return late if late and late.shape == "growing" and late.low > late.slope / 2 else whole


def _blocks(buckets: Sequence[Bucket], by_floor: bool) -> list[_Block]:
    if len(buckets) < BLOCKS:
        return []
    blocks = []
    for start, end in pairwise(len(buckets) * index // BLOCKS for index in range(BLOCKS + 1)):
        part = buckets[start:end]
        level = min(b.least for b in part) if by_floor else median(b.mean for b in part)
        blocks.append(_Block(part[0].at, part[0].requests, level))
    return blocks


def _fit_blocks(blocks: list[_Block], least_growth: float, pace_kept: float) -> Fit | None:
    if not blocks:
        return None
    first, last = blocks[0], blocks[-1]
    requests = last.requests - first.requests
    if requests < BLOCKS or last.at <= first.at:
        return None
    # A block in which the load stood still would otherwise turn a little noise into a steep rise.
    fewest = requests / BLOCKS / 2
    rises = [
        (b.level - a.level) / max(b.requests - a.requests, fewest) for a, b in pairwise(blocks)
    ]
    slope, margin = _trimmed_mean(rises)
    shape: TrendShape = "no-trend"
    if min(slope * requests, last.level - first.level) >= least_growth:
        if not _keeps_pace(rises, pace_kept):
            shape = "slowing"
        elif slope > margin:
            shape = "growing"
    rate = requests / (last.at - first.at)
    return Fit(shape, slope, slope - margin, slope + margin, rate, first.at)


def _trimmed_mean(rises: list[float]) -> tuple[float, float]:
    """Without the largest and smallest rise, which drops a single step. With its margin."""
    kept = sorted(rises)[1:-1]
    clipped = [min(max(rise, kept[0]), kept[-1]) for rise in rises]
    centre = fmean(clipped)
    errors = [rise - centre for rise in clipped]
    squares = sum(error * error for error in errors)
    correlation = sum(a * b for a, b in pairwise(errors)) / squares if squares else 0.0
    variance = squares / (len(kept) * (len(kept) - 1))
    # So few rises give a poor estimate of their correlation, so it may only widen the interval.
    return fmean(kept), _T * sqrt(variance * (1 + 2 * max(correlation, 0)))


def _keeps_pace(rises: list[float], pace_kept: float) -> bool:
    """A cache grows ever more slowly as it fills, or else stops short when it is full."""
    ceiling = sorted(rises)[-2]
    clipped = [min(rise, ceiling) for rise in rises]
    half = len(clipped) // 2
    early, late, latest = fmean(clipped[:half]), fmean(clipped[-half:]), fmean(clipped[-2:])
    return late >= pace_kept * early and latest >= 0.5 * fmean(clipped)
