"""Leaks and drift: what grows steadily through a server's lifetime."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil

from msgspec.structs import astuple, replace

from chaos import events
from chaos.checks.base import Check
from chaos.checks.bottleneck import is_saturated
from chaos.checks.growth.engine_caches import why_undecided
from chaos.checks.growth.series import Odometer
from chaos.checks.growth.trend_fit import BLOCKS
from chaos.checks.growth.trend_words import deciding, describe
from chaos.checks.growth.trends import MB, LifetimeSeries, Trend
from chaos.core.findings import FindingKind
from chaos.state.history import History
from chaos.util.durations import format_duration
from chaos.util.histogram import Histogram

# In sampling intervals: the shortest series to fit, and the time between fits and latency samples.
_SHORTEST, _REFIT, _LONGEST_REFIT, _LATENCY_WINDOW = 60, 12, 720, 2
_FEWEST_LATENCIES = 20
_MAX_LIFETIMES = 5
_USAGES = [name.replace("_", "-") for name in events.ResourceUsage.__struct_fields__]
_NO_FIGURES = (
    "The server's processes were out of reach, and /metrics gave no process figures. "
    "Launch the server, or give --pid."
)
_ADVICE = "A cache that is still filling, such as the tokenizer's, looks the same: run for longer."

LEAK = FindingKind(
    "leak",
    "error",
    "A resource of the server kept growing.",
    "At this pace the server runs out of it, and is killed or stops serving.",
    "Run one workload or fault at a time to find what makes it grow.",
    replay="never",
    is_trend=True,
)
DRIFT = FindingKind(
    "drift",
    "warning",
    "Latency kept growing under the same load.",
    "The server gets slower the longer it runs.",
    "Look for a leak that grows with it, and for a GPU that heats up and throttles.",
    replay="never",
    is_trend=True,
)


def finding_of(trend: Trend) -> tuple[FindingKind, tuple[str, ...]]:
    """The kind and detail that it has as a finding."""
    is_drift = trend.unit == "seconds"
    return (DRIFT, (trend.figure,)) if is_drift else (LEAK, (trend.figure, trend.role))


class LeakCheck(Check):
    name = "leaks"
    summary = "Memory, descriptors, threads, tasks, idle KV usage and latency do not keep growing."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        # Those of the longest lifetime come first.
        self.trends: list[Trend] = []
        # Those of the present lifetime, however short.
        self.current: list[Trend] = []
        self._lifetime: LifetimeSeries | None = None
        self._longest: dict[int, tuple[float, list[Trend]]] = {}
        self._next_fit_at = self._latencies_since = 0.0
        self._latencies: dict[str, Histogram] = defaultdict(Histogram)
        self._has_figures = False
        self._why_undecided: str | None = None
        self._odometer = Odometer()

    def observe(self, event: events.Event) -> None:
        self._has_figures |= isinstance(event, events.ResourceSample)
        if isinstance(event, events.Tally | events.Routed):
            self._odometer.note(event.at, self.history.served)
        if self._begins_lifetime(event):
            self._fit()
            self._lifetime = LifetimeSeries(
                self._lifetime.number + 1 if self._lifetime else 1, event.at
            )
            self._latencies, self.current = defaultdict(Histogram), []
            self._next_fit_at = event.at + _REFIT * self.history.scenario.leaks.interval
        lifetime, settings = self._lifetime, self.history.scenario.leaks
        if lifetime is None:
            return
        if isinstance(event, events.ResourceSample):
            lifetime.api_started = event.api_started
            lifetime.prefix_cache_blocks = event.prefix_cache_blocks
        elif isinstance(event, events.Tally) and (load := self.history.load):
            names = load.grammar_workloads or ()
            lifetime.grammar_requests += sum(
                c.requests for c in event.counts if c.workload in names
            )
            lifetime.picture_requests += sum(
                c.requests for c in event.counts if c.workload in load.picture_workloads
            )
        elif isinstance(event, events.Routed) and (router := self.history.router) and router.load:
            # A replica is taken to get the same mix as its fleet.
            share, sent_by = event.requests / max(1, router.total()), router.requests.sent_by
            grammars, pictures = router.load.grammar_workloads or (), router.load.picture_workloads
            lifetime.grammar_requests += ceil(share * sum(map(sent_by, grammars)))
            lifetime.picture_requests += ceil(share * sum(map(sent_by, pictures)))
        is_calm = self.history.is_serving and not self.history.faults.at(event.at)
        if is_calm and event.at >= lifetime.began + settings.warm_up:
            self._take(event, lifetime)
        if self.history.ended or event.at >= self._next_fit_at:
            self._fit()

    def doubts(self) -> Iterator[str]:
        is_gated = self.history.scenario.gate.leak_mb_per_hour is not None
        if is_gated and self.history.ended and (reason := self.why_skipped()):
            yield f"The gate's leak_mb_per_hour could not be judged. {reason}"

    def why_skipped(self) -> str | None:
        if self.history.replicas:  # Each has a check of its own.
            return None
        if not self._has_figures:
            return _NO_FIGURES
        if self._why_undecided:
            return self._why_undecided
        if any(trend.figure == "memory" for trend in self.trends):
            return None
        settings = self.history.scenario.leaks
        needed = format_duration(settings.warm_up + _SHORTEST * settings.interval)
        return f"Not enough data: a trend needs over {needed} of load on one server lifetime."

    def _begins_lifetime(self, event: events.Event) -> bool:
        if self._lifetime is None:
            return isinstance(event, events.LoadStarted)
        if isinstance(event, events.ResourceSample):
            known = self._lifetime.api_started
            return event.api_started != known and (known is not None or bool(self._lifetime.series))
        return isinstance(event, events.ServerUp) and not event.same_process

    def _take(self, event: events.Event, lifetime: LifetimeSeries) -> None:
        # A watch makes no requests, so there growth is measured against time.
        intervals = (event.at - lifetime.began) / (self.history.scenario.leaks.interval or 1)
        progress = intervals if self.history.started.watching else self._odometer.at(event.at)

        def add(figure: str, role: str, value: float | None, room: float | None = None) -> None:
            if value is not None:
                lifetime.series[figure, role].add(event.at, progress, value, room)

        match event:
            case events.ResourceSample():
                for role, used in event.used.items():
                    rooms = astuple(event.room.get(role) or events.ResourceUsage())
                    for figure, value, room in zip(_USAGES, astuple(used), rooms, strict=True):
                        add(figure, role, value, room)
            case events.ProbeSample():
                add("tasks", "server", event.tasks)
            case events.QuietPoint(state="idle" | "kv-held", drop=None) if event.sample:
                usage = event.sample.kv_usage
                add("idle-kv", "server", usage, max(0.0, 1 - (usage or 0)))
            case events.Routed():
                lifetime.in_flight.add(event.at, 0, event.in_flight)
            case events.Tally():
                lifetime.in_flight.add(event.at, 0, event.in_flight)
                for name, histogram in self._full_latencies(event).items():
                    add(f"{name}-p50", "server", histogram.quantile(0.5))
                    add(f"{name}-p95", "server", histogram.quantile(0.95))

    def _full_latencies(self, tally: events.Tally) -> dict[str, Histogram]:
        """Tallies are pooled until there are enough for a percentile."""
        if is_saturated(tally):
            return {}
        pools = self._latencies
        pools["first-token"].merge(tally.first_token)
        pools["inter-token"].merge(tally.inter_token)
        window = _LATENCY_WINDOW * self.history.scenario.leaks.interval
        if tally.at < self._latencies_since + window:
            return {}
        self._latencies_since = tally.at
        full = [name for name, pool in pools.items() if pool.samples >= _FEWEST_LATENCIES]
        return {name: pools.pop(name) for name in full}

    def _fit(self) -> None:
        if lifetime := self._lifetime:
            now, interval = self.history.now, self.history.scenario.leaks.interval
            # A fit says little that is new until the series has grown by one of its blocks.
            block = min((now - lifetime.began) / BLOCKS, _LONGEST_REFIT * interval)
            self._next_fit_at = now + max(block, _REFIT * interval)
            trends = lifetime.trends(_SHORTEST * interval)
            if self.history.started.watching:
                trends = [replace(trend, per_request=0.0) for trend in trends]
                self._longest = {}  # Only the server that runs now is of interest.
            self.current = trends
            self._longest[lifetime.number] = lifetime.in_flight.seconds, trends
            ranked = sorted(self._longest.items(), key=lambda entry: -entry[1][0])
            self._longest = dict(ranked[:_MAX_LIFETIMES])
            self.trends = [trend for _, trends in self._longest.values() for trend in trends]
            self._report_afresh()

    def _report_afresh(self) -> None:
        """What has levelled off since the last fit is withdrawn."""
        before, self.findings, self._why_undecided = self.findings, {}, None
        growing = {(t.figure, t.role): t for t in deciding(self.trends) if t.shape == "growing"}
        for (figure, role), trend in growing.items():
            if figure == "descriptors" and ("sockets", role) in growing:
                continue
            if (why := why_undecided(trend)) and not self._gate_allows(trend):
                self._why_undecided = why
                continue
            (kind, detail), allowance = finding_of(trend), self._allowance(trend)
            finding = self.report_finding(
                kind,
                describe(trend),
                detail=detail,
                severity="warning" if trend.load_grew or allowance else None,
                advice=_ADVICE if trend.unit == "bytes" else None,
            )
            finding.allowance = allowance
            finding.first_at = before.get(finding.signature, finding).first_at

    def _allowance(self, trend: Trend) -> str | None:
        if self.history.ended is None:
            return "It may yet level off, so it is a warning until the run ends."
        if self._gate_allows(trend):
            return f"The gate allows {self.history.scenario.gate.leak_mb_per_hour:g} MB an hour."
        return None

    def _gate_allows(self, trend: Trend) -> bool:
        limit = self.history.scenario.gate.leak_mb_per_hour
        return trend.unit == "bytes" and limit is not None and trend.per_hour < limit * MB
