"""Changes in rates, leak slopes and flawed answers."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from chaos.checks.answers import WORSE_ANSWERS
from chaos.checks.escapes import ESCAPED
from chaos.checks.growth.trend_words import deciding
from chaos.checks.growth.trends import Trend
from chaos.checks.leaks import finding_of
from chaos.checks.logged_errors import CANCEL_SCOPE, CANCELLED
from chaos.core.findings import signature_of
from chaos.evaluate.policy import AS_OFTEN, is_waived
from chaos.evaluate.rates import Estimate, Z, difference, rate_over_blocks
from chaos.evaluate.verdict import Verdict
from chaos.report.compare.change import Change, change_of, direction_of
from chaos.report.compare.side import REQUESTS, Side
from chaos.report.tables import trend_name
from chaos.scenario import Waiver
from chaos.state.answer_counts import LEAST_RISE, LIKELY, FlawShare, rises, summed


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
        yield change_of(name, "count", before, after, AS_OFTEN - 1, decides=decides)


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
            change = change_of(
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
