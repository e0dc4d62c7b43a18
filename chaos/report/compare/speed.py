"""Changes in throughput, latency and the time to recover."""

from collections.abc import Iterator
from math import exp, inf, log
from statistics import fmean

from chaos.checks.growth.trends import FIGURES
from chaos.evaluate.rates import FEWEST_BLOCKS, Estimate, rate_over_blocks, ratio_over_blocks
from chaos.report.compare.change import Change, change_of
from chaos.report.compare.side import Side

_TOKENS, _CHUNKS = "Tokens a second, per server", "Chunks a second, per server"
_FIRST, _BETWEEN = "First token", "Between tokens"
_PER_TOKEN, _REPLY = "Time per token, mean", "Reply time, mean"
# The figures whose sensitivity opens a comparison, each as a sentence names it.
HEADLINES = {
    _TOKENS: "throughput",
    _CHUNKS: "throughput",
    f"{_FIRST}, mean": "time to first token",
    f"{_BETWEEN}, mean": "time between tokens",
    _PER_TOKEN: "time per token",
    _REPLY: "reply time",
}
_LEAST_WAIT, _LEAST_GAP = (FIGURES[f"{key}-token-p50"].least_growth for key in ("first", "inter"))
_LEAST_RECOVERY_CHANGE = 1.0
# Restarts vary too much for a single one to be held to the tolerance.
_ONE_RESTART_TOLERANCE = 1.0
_TOO_FEW_FIRINGS = (
    f"That may be noise. Have the scenario fire a fault {FEWEST_BLOCKS} times to tell."
)


def speed_changes(old: Side, new: Side, tolerance: float, decides: bool) -> Iterator[Change]:
    def both(amount: str, exposure: str) -> tuple[Estimate | None, Estimate | None]:
        blocks = (side.blocks(("calm", amount), ("calm", exposure)) for side in (old, new))
        before, after = map(ratio_over_blocks, blocks)
        return before, after

    # Speculation puts several tokens in a chunk, so chunks count only where tokens are not known.
    tokens, chunks = both("output_tokens", "seconds"), both("chunks", "seconds")
    has_tokens = all(one and one.value for one in tokens)
    if has_tokens:
        yield change_of(_TOKENS, "count", *tokens, tolerance, more_is_better=True, decides=decides)
    by_chunks = decides and not has_tokens
    yield change_of(_CHUNKS, "count", *chunks, tolerance, more_is_better=True, decides=by_chunks)
    yield from _latencies(_FIRST, "first_token", old, new, tolerance, _LEAST_WAIT, decides)
    # A chunk that holds more tokens may take as much longer.
    before, after = both("stream_tokens", "stream_gaps")
    fuller = max(1, after.value / before.value) if before and after else 1
    wider = (1 + tolerance) * fuller - 1
    yield from _latencies(_BETWEEN, "inter_token", old, new, wider, _LEAST_GAP, decides)
    if all(paces := both("stream_seconds", "stream_tokens")):
        yield change_of(_PER_TOKEN, "seconds", *paces, tolerance, _LEAST_GAP, decides=decides)
    has_streams = any(side.calm_latencies["first_token"].samples for side in (old, new))
    if not has_streams and all(replies := both("reply_seconds", "replies")):
        yield change_of(_REPLY, "seconds", *replies, tolerance, _LEAST_WAIT, decides=decides)


def _latencies(
    name: str, key: str, old: Side, new: Side, tolerance: float, least: float, decides: bool
) -> Iterator[Change]:
    for percent in None, 95, 99:
        before, after = (_latency(side, key, percent) for side in (old, new))
        yield change_of(
            f"{name}, {f'p{percent}' if percent else 'mean'}",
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
    """Slow recoveries from faults that fired only once or twice are judged together."""
    faults = dict.fromkeys(row.fault for side in (old, new) for row in side.verdict.recovery)
    times = {fault: (_recovery(old, fault), _recovery(new, fault)) for fault in faults}
    seldom = {
        fault: (before.value, after.value)
        for fault, (before, after) in times.items()
        if before and after and before.value > _LEAST_RECOVERY_CHANGE and after.value > 0
        if inf in (before.high, after.high)
    }
    are_pooled = len(seldom) > 1
    for fault, (before, after) in times.items():
        is_pooled = are_pooled and fault in seldom
        own = max(tolerance, _ONE_RESTART_TOLERANCE) if is_pooled else tolerance
        if before or after:
            yield _recovery_change(f"Recovery from {fault}", before, after, own)
    # By their ratios, or the longest would decide.
    if are_pooled and (rise := ratio_over_blocks([(log(b / a), 1) for a, b in seldom.values()])):
        mean = fmean(before for before, _ in seldom.values())
        before, after = Estimate(mean, mean, mean), Estimate(*(mean * exp(end) for end in rise))
        yield _recovery_change("Recovery from faults that seldom fired", before, after, tolerance)


def _recovery(side: Side, fault: str) -> Estimate | None:
    return ratio_over_blocks(side.blocks(("recovery seconds", fault), ("recoveries", fault)))


def _recovery_change(
    name: str, before: Estimate | None, after: Estimate | None, tolerance: float
) -> Change:
    change = change_of(name, "seconds", before, after, tolerance, _LEAST_RECOVERY_CHANGE)
    change.remark = _TOO_FEW_FIRINGS if change.suspect and change.direction == "unknown" else ""
    return change
