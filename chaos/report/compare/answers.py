"""Changes in the shares of flawed answers."""

from collections.abc import Iterator
from statistics import NormalDist

from chaos.evaluate.rates import INTERVAL_CONFIDENCE, Estimate, difference
from chaos.evaluate.verdict import Verdict
from chaos.report.compare.figures import Change, direction_of
from chaos.state.answer_counts import LEAST_RISE, LIKELY, Share, rises, summed

_Z = NormalDist().inv_cdf((1 + INTERVAL_CONFIDENCE) / 2)


def answer_changes(old: Verdict, new: Verdict) -> Iterator[Change]:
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
        yield Change(
            f"{row.flaw.capitalize()} {row.api} answers{whose}, %",
            "count",
            100 * before.value,
            100 * now.value,
            change,
            direction_of(change, 100 * LEAST_RISE),
            regression=is_worse,
            tolerated=100 * LEAST_RISE,
            suspect=not is_worse and now.is_above(before, LIKELY),
        )


def _percent(share: Share) -> Estimate:
    """With Agresti and Coull's interval."""
    wider = share.plus(_Z**2 / 2, _Z**2 / 2)
    margin = _Z * (wider.value * (1 - wider.value) / wider.judged) ** 0.5
    low, high = max(0, wider.value - margin), min(1, wider.value + margin)
    return Estimate(100 * share.value, 100 * low, 100 * high)
