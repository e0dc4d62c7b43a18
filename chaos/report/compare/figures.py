"""Changes in rates, speed, recovery, leak slopes and flawed answers."""

from collections.abc import Iterator, Sequence
from math import inf, isfinite
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from chaos.checks.answers import WORSE_ANSWERS
from chaos.checks.escapes import ESCAPED
from chaos.checks.growth.trend_words import deciding
from chaos.checks.growth.trends import FIGURES, Trend, Unit
from chaos.checks.leaks import finding_of
from chaos.checks.logged_errors import CANCEL_SCOPE, CANCELLED
from chaos.core.findings import signature_of
from chaos.evaluate.policy import AS_OFTEN, is_waived
from chaos.evaluate.rates import Estimate, Z, difference, rate_over_blocks, ratio_over_blocks
from chaos.evaluate.verdict import Verdict
from chaos.report.compare.side import LATENCIES, REQUESTS, Side
from chaos.report.tables import trend_name
from chaos.scenario import Waiver
from chaos.state.answer_counts import LEAST_RISE, LIKELY, FlawShare, rises, summed

Direction = Literal["worse", "better", "same", "unknown"]
_LATENCY_NAMES = {"first_token": "First token", "inter_token": "Between tokens"}
_THROUGHPUT = "Chunks a second, per server"
# The figures whose sensitivity opens a comparison, each as a sentence names it.
HEADLINES = {
    _THROUGHPUT: "throughput",
    f"{_LATENCY_NAMES['first_token']}, mean": "time to first token",
    f"{_LATENCY_NAMES['inter_token']}, mean": "time between tokens",
}
_LEAST_RECOVERY_CHANGE = 1.0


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

    @property
    def is_open(self) -> bool:
        return self.regression or self.suspect

    @property
    def is_timed(self) -> bool:
        """Other work on the machine can move it."""
        return self.unit == "seconds" or self.name == _THROUGHPUT


def direction_of(change: Estimate, least: float) -> Direction:
    """Worse is higher, by more than `least` even at the near end of the interval."""
    if change.low > least:
        return "worse"
    if change.high < -least:
        return "better"
    return "same" if isfinite(change.low) and isfinite(change.high) else "unknown"


def _change(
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
    if decides and isfinite(harm.low):
        detectable = tolerated + harm.value - harm.low
        # Nothing can fall by more than all of it.
        judged.detectable = None if more_is_better and detectable >= old.value else detectable
    return judged


def _scaled(estimate: Estimate | None, factor: float) -> Estimate | None:
    return Estimate(*(factor * value for value in estimate)) if estimate else None


def rate_changes(old: Side, new: Side) -> Iterator[Change]:
    """Failures and deaths make a regression through their findings, which know the waivers."""
    kinds = CANCELLED, CANCEL_SCOPE, ESCAPED
    cancels = any(f.declared in kinds and not f.waived for f in new.verdict.findings)
    for key, name in (
        ("failed", "Failures"),
        ("deaths", "Unplanned deaths"),
        ("cancelled", "Unplanned CancelledErrors"),
    ):
        before, after = (
            None
            if key == "cancelled" and side.verdict.totals.cancelled_errors is None
            else _scaled(rate_over_blocks(side.blocks(("total", key), REQUESTS)), 1e6)
            for side in (old, new)
        )
        decides = key == "cancelled" and cancels
        name += ", per million requests"
        yield _change(name, "count", before, after, AS_OFTEN - 1, decides=decides)


def speed_changes(old: Side, new: Side, tolerance: float, decides: bool) -> Iterator[Change]:
    before, after = (
        ratio_over_blocks(side.blocks(("calm", "chunks"), ("calm", "seconds")))
        for side in (old, new)
    )
    name = _THROUGHPUT
    yield _change(name, "count", before, after, tolerance, more_is_better=True, decides=decides)
    for key in LATENCIES:
        least = FIGURES[f"{key.replace('_', '-')}-p50"].least_growth
        for percent in None, 95, 99:
            before, after = (_latency(side, key, percent) for side in (old, new))
            name = f"{_LATENCY_NAMES[key]}, {f'p{percent}' if percent else 'mean'}"
            yield _change(
                name,
                "seconds",
                before,
                after,
                tolerance,
                least,
                in_buckets=percent is not None,
                decides=decides,
            )


def _latency(side: Side, key: str, percent: int | None) -> Estimate | None:
    """A percentile is surely above a bound when the share of samples above that surely is."""
    samples, histogram = (key, "samples"), side.calm_latencies[key]
    if percent is None:
        return ratio_over_blocks(side.blocks((key, "seconds"), samples))
    if (value := histogram.quantile(percent / 100)) is None:
        return None
    low, high, tail = 0.0, inf, 1 - percent / 100
    for bound in histogram.bounds:
        if share := rate_over_blocks(side.blocks((key, bound), samples)):
            low = bound if share.low > tail else low
            high = min(high, bound) if share.high < tail else high
    return Estimate(value, low, high)


def recovery_changes(old: Side, new: Side, tolerance: float) -> Iterator[Change]:
    for fault in dict.fromkeys(row.fault for side in (old, new) for row in side.verdict.recovery):
        before, after = (
            ratio_over_blocks(side.blocks(("recovery seconds", fault), ("recoveries", fault)))
            for side in (old, new)
        )
        if before or after:
            name = f"Recovery from {fault}"
            yield _change(name, "seconds", before, after, tolerance, _LEAST_RECOVERY_CHANGE)


def steepest_trends(side: Side) -> dict[str, Trend]:
    """By the signature that each would have as a finding. Of several replicas, the worst."""
    trends = sorted(deciding(side.verdict.trends), key=lambda t: (t.shape == "growing", t.per_hour))
    findings = ((*finding_of(trend), trend) for trend in trends)
    return {signature_of(kind.name, detail): trend for kind, detail, trend in findings}


def slope_of(trend: Trend | None, side: Side) -> Estimate | None:
    """Per thousand requests, so that a faster server does not seem to leak more."""
    if trend is None:
        return None
    strength = side.verdict.strength
    if trend.per_request:
        hourly = trend.per_hour / trend.per_request
    else:
        hourly = strength.requests / strength.hours if strength.hours else 0.0
    slope = Estimate(trend.per_hour, trend.per_hour_low, trend.per_hour_high)
    return _scaled(slope, 1000 / hourly) if hourly else None


def slope_changes(old: Side, new: Side) -> Iterator[Change]:
    """Memory, and whatever else grows. Only what the new run calls a leak can be a regression."""
    before, after = steepest_trends(old), steepest_trends(new)
    leaks = {f.signature for f in new.verdict.findings if f.declared.is_trend and not f.waived}
    for signature, trend in sorted((before | after).items()):
        pair = before.get(signature), after.get(signature)
        grows = any(one and one.shape == "growing" for one in pair)
        if grows or trend.unit == "bytes":
            change = _change(
                f"{trend_name(trend)}, per 1,000 requests",
                trend.unit,
                slope_of(pair[0], old),
                slope_of(pair[1], new),
                AS_OFTEN - 1,
                decides=signature in leaks and trend.unit != "seconds" and not trend.load_grew,
            )
            # Caches fill at their own pace in each run.
            yield change if grows or not change.difference else replace(change, direction="same")


def answer_changes(old: Verdict, new: Verdict, waivers: Sequence[Waiver]) -> Iterator[Change]:
    """By the test of `--baseline`. Only flaws that are common enough to have risen are listed."""
    listed = set()
    for rows, now, before in rises(new.answers, summed(old.answers)):
        row, is_worse = rows[0], now.is_above(before)
        # A workload is listed alone only where the API as a whole shows less.
        if (row.api, row.flaw, True) in listed or (row.api, row.flaw, is_worse) in listed:
            continue
        listed.add((row.api, row.flaw, is_worse))
        whose = f" to {row.workload}" if len(rows) == 1 and row.workload != row.api else ""
        change = difference(_percent(before), _percent(now))
        signature = signature_of(WORSE_ANSWERS.name, (row.flaw, row.api))
        decides = not is_waived(signature, waivers)
        yield Change(
            f"{row.flaw.capitalize()} {row.api} answers{whose}, %",
            "count",
            100 * before.value,
            100 * now.value,
            change,
            direction_of(change, 100 * LEAST_RISE),
            regression=decides and is_worse,
            tolerated=100 * LEAST_RISE,
            suspect=decides and not is_worse and now.is_above(before, LIKELY),
        )


def _percent(share: FlawShare) -> Estimate:
    """With Agresti and Coull's interval."""
    wider = share.plus(Z**2 / 2, Z**2 / 2)
    margin = Z * (wider.value * (1 - wider.value) / wider.judged) ** 0.5
    low, high = max(0, wider.value - margin), min(1, wider.value + margin)
    return Estimate(100 * share.value, 100 * low, 100 * high)
