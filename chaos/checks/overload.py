from collections.abc import Iterator

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, Tally
from chaos.state.fault_windows import GRACE
from chaos.state.history import History
from chaos.state.symptoms import OVERLOAD, SHED

# Seconds that the queue of a burst or a fault may take to drain.
_DRAIN = 10.0

SHEDDING = FindingKind(
    "overload:shed",
    "warning",
    "The server turned requests away with HTTP 429, or because its queue was full.",
    "The load is more than it accepts. What it turned away was not tested.",
    "Lower the load, or raise the rate limit or the queue's size.",
    replay="never",
)


class Overload(Check):
    name = "overload"
    summary = "Outside bursts and cache fills, the server takes on the load and serves it in time."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._strained_at = -float("inf")
        self._judged = {SHED: 0, OVERLOAD: 0}
        self._unserved = {SHED: 0, OVERLOAD: 0}

    def observe(self, event: Event) -> None:
        if not isinstance(event, Tally):
            return
        history = self.history
        is_burst = history.scenario.stage_kind_at(event.load_seconds) == "burst"
        is_filling = history.cache.was_filling(event.at - GRACE)
        if (
            is_burst
            or is_filling
            or any(one.faults.excuses_at(event.at) for one in (history, *history.replicas))
        ):
            self._strained_at = event.at
        since_strain = event.at - self._strained_at
        # A request that queued in a burst misses its deadline that much later.
        graces = {SHED: _DRAIN, OVERLOAD: history.scenario.timeouts.first_token_limit}
        for count in event.counts:
            for way, grace in graces.items():
                if since_strain > grace:
                    self._judged[way] += count.requests
                    self._unserved[way] += count.requests * (count.symptom == way)
            if count.symptom == SHED and not is_filling:
                self.report_finding(SHEDDING, count=count.requests)

    def doubts(self) -> Iterator[str]:
        limit, shed, late = self.history.scenario.gate.unserved_rate, *self._unserved.values()
        share = sum(self._unserved[way] / max(1, judged) for way, judged in self._judged.items())
        if self.history.ended and share > limit:
            yield (
                f"Outside bursts and faults, {share:.1%} of requests were not served "
                f"({shed:,} shed, {late:,} too late); the limit is {limit:.1%}. Lower the load, or "
                "raise unserved_rate under [gate]."
            )
