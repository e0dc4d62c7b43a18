"""One figure of two runs, and whether it has changed."""

from math import isfinite
from typing import Literal

from msgspec import Struct

from chaos.checks.growth.trends import Unit
from chaos.evaluate.rates import Estimate, difference

Direction = Literal["worse", "better", "same", "unknown"]


class Change(Struct):
    name: str
    unit: Unit
    # None where it was not observed.
    old: float | None
    new: float | None
    difference: Estimate | None
    direction: Direction
    regression: bool = False
    # The change, either way, that the tolerance allows.
    tolerated: float = 0.0
    # Worse by more than that, though the interval is too wide to be sure.
    suspect: bool = False
    # About the least worsening that would have been called a regression.
    detectable: float | None = None
    # The runs had other workloads, which may cause a change or hide one.
    is_provisional: bool = False
    remark: str = ""
    # Only of throughput.
    more_is_better: bool = False

    @property
    def is_open(self) -> bool:
        return self.regression or self.suspect

    @property
    def is_timed(self) -> bool:
        """Other work on the machine can move it."""
        return self.unit == "seconds" or self.more_is_better

    @property
    def is_tolerable(self) -> bool:
        """By its estimate. A figure that is not open may only be too uncertain to blame."""
        if self.old is None or self.new is None:
            return False
        harm = self.old - self.new if self.more_is_better else self.new - self.old
        return harm <= self.tolerated


def direction_of(change: Estimate, least: float) -> Direction:
    """Worse is higher, by more than `least` even at the near end of the interval."""
    if change.low > least:
        return "worse"
    if change.high < -least:
        return "better"
    return "same" if isfinite(change.low) and isfinite(change.high) else "unknown"


def change_of(
    name: str,
    unit: Unit,
    old: Estimate | None,
    new: Estimate | None,
    tolerance: float,
    least: float = 0.0,
    *,
    in_buckets: bool = False,
    more_is_better: bool = False,
    decides: bool = True,
) -> Change:
    if old is None or new is None:
        values = (None if side is None else side.value for side in (old, new))
        return Change(name, unit, next(values), next(values), None, "unknown")
    change = difference(old, new)
    if in_buckets:
        # Where a percentile lies within its bucket is not chance, so the doubts add up in full.
        change = change._replace(low=new.low - old.high, high=new.high - old.low)
    tolerated = max(least, tolerance * abs(old.value))
    harm = Estimate(-change.value, -change.high, -change.low) if more_is_better else change
    direction = direction_of(harm, tolerated)
    is_regression = decides and direction == "worse"
    # A percentile that lies between two modes jumps for next to no reason.
    is_suspect = decides and not in_buckets and not is_regression and harm.value > tolerated
    judged = Change(
        name, unit, old.value, new.value, change, direction, is_regression, tolerated, is_suspect
    )
    judged.more_is_better = more_is_better
    if decides and isfinite(harm.low):
        detectable = tolerated + harm.value - harm.low
        # Nothing can fall by more than all of it.
        judged.detectable = None if more_is_better and detectable >= old.value else detectable
    return judged
