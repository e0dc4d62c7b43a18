from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

from chaos.checks.base import Check
from chaos.checks.bottleneck import is_saturated
from chaos.core.findings import FindingKind
from chaos.events import Event, OutageEnded, Routed, RunEnded, Tally
from chaos.state.history import History
from chaos.util.durations import format_duration, format_latency
from chaos.util.histogram import BOUNDS, Histogram

# A log command that is started again is out of sight for a moment.
_LARGEST_UNOBSERVED_SHARE = 0.1

_limit = partial(FindingKind, check="gate", replay="never", is_gate_limit=True)
FAILURE_RATE = _limit(
    "gate:failure-rate",
    "error",
    "More requests failed than the gate allows.",
    "The failures that are listed as warnings add up to more than failure_rate.",
    "Start with the most frequent of them.",
)
CANCELLED_ERRORS = _limit(
    "gate:cancelled-errors",
    "error",
    "The server had more CancelledErrors than the gate allows.",
    "Those that no fault caused are above cancelled_errors_per_million.",
    "The cancelled_error findings have their tracebacks.",
)
RECOVERY_TIME = _limit(
    "gate:recovery",
    "error",
    "The server took longer to come back than the gate allows.",
    "Each crash costs more downtime than you planned for.",
    "See in the server's log where the start spends its time, such as loading or compiling.",
)
_LATENCIES = {
    key: _limit(
        f"gate:{key.replace('_', '-')}",
        "error",
        f"The {what} was above the gate's limit.",
        "Outside faults, the server is slower at this load than you require.",
        "Run `vllm-chaos compare` with the last good run. If that was as slow, lower the load.",
    )
    for key, what in (
        ("first_token", "time to first token"),
        ("inter_token", "time between tokens"),
    )
}


class GateCheck(Check):
    name = "gate"
    summary = "The scenario's limits on CancelledErrors, latency and recovery time hold."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._first_token, self._inter_token = Histogram(), Histogram()
        # Made after the log and the probe went out of sight.
        self._unobserved_requests = 0

    def observe(self, event: Event) -> None:
        if isinstance(event, Tally):
            self._note_latencies(event)
            self._note_requests(sum(count.requests for count in event.counts))
        elif isinstance(event, Routed):
            self._note_requests(event.requests)
        elif isinstance(event, OutageEnded) and event.recovered:
            self._judge_recovery(event)
        elif isinstance(event, RunEnded):
            # A rate or a percentile of the first few requests would say little.
            self._judge_cancellations()
            self._judge_latencies()

    def doubts(self) -> Iterator[str]:
        history, gate = self.history, self.history.scenario.gate
        if not (history.ended and history.load):
            return
        if gate.cancelled_errors_per_million is not None and not history.replicas:
            unobserved = "The gate limits CancelledErrors, but they were not observed"
            share = self._unobserved_requests / max(1, history.served)
            if not history.sources.show_cancellations:
                yield f"{unobserved}. Pass this server's log with --server-log."
            elif share > _LARGEST_UNOBSERVED_SHARE:
                yield f"{unobserved} for {share:.0%} of the requests, as the log was lost."
        for key, limit, histogram in () if history.router else self._latencies():
            if limit and not histogram.samples:
                when = "outside a fault while the tester kept up"
                yield f"The gate limits {key}, but no stream was timed {when}."
            elif limit and self._exceeds(histogram, limit) is None:
                above = bisect_left(BOUNDS, limit)
                near = " or ".join(f"{bound:g}s" for bound in BOUNDS[max(0, above - 1) : above + 1])
                yield f"The {key} time is too near the gate's limit to tell. Set it to {near}."

    def _note_requests(self, count: int) -> None:
        sources = self.history.sources
        if sources.show_cancellations and not (sources.sees("log") or sources.sees("probe")):
            self._unobserved_requests += count

    def _note_latencies(self, tally: Tally) -> None:
        if not (self.history.is_disturbed(tally.at) or is_saturated(tally)):
            self._first_token.merge(tally.first_token)
            self._inter_token.merge(tally.inter_token)

    def _latencies(self) -> list[tuple[str, float | None, Histogram]]:
        gate = self.history.scenario.gate
        return [
            ("first_token", gate.first_token, self._first_token),
            ("inter_token", gate.inter_token, self._inter_token),
        ]

    def _exceeds(self, histogram: Histogram, limit: float) -> bool | None:
        """None if it was stored in format 1, and the limit divides the percentile's bucket."""
        share = self.history.scenario.gate.percentile / 100
        seconds = histogram.quantile(share) or 0.0
        is_coarse = histogram.bounds is BOUNDS and limit not in BOUNDS
        if is_coarse and bisect_left(BOUNDS, seconds) == bisect_left(BOUNDS, limit):
            return None
        return seconds > limit

    def _judge_latencies(self) -> None:
        percentile = self.history.scenario.gate.percentile
        for key, limit, histogram in self._latencies():
            seconds = histogram.quantile(percentile / 100)
            if limit and seconds and self._exceeds(histogram, limit):
                name = key.replace("_", "-")
                was = f"The p{percentile:g} {name} time was {format_latency(seconds)}"
                summary = f"{was}; the limit is {format_latency(limit)}."
                self.report_finding(_LATENCIES[key], summary)

    def _judge_recovery(self, up: OutageEnded) -> None:
        limit, outage = self.history.scenario.gate.recovery, up.outage
        if limit and outage.kind != "unreachable":
            took = up.at - (outage.injected_by.at if outage.injected_by else outage.began)
            if took > limit:
                was = f"The server took {format_duration(took)} to come back"
                summary = f"{was}; the limit is {format_duration(limit)}."
                self.report_finding(
                    RECOVERY_TIME, summary, fault=outage.injected_fault, during=outage.during
                )

    def _judge_cancellations(self) -> None:
        history, limit = self.history, self.history.scenario.gate.cancelled_errors_per_million
        count = history.unplanned_cancellations
        rate = 1e6 * count / max(1, history.served - self._unobserved_requests)
        if limit is not None and rate > limit:
            summary = f"{rate:,.1f} CancelledErrors per million requests; the limit is {limit:g}."
            self.report_finding(CANCELLED_ERRORS, summary, count=count)
