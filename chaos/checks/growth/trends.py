"""The series of one server lifetime, and their trends as `verdict.json` gives them."""

from collections import defaultdict
from typing import Literal, NamedTuple

from msgspec import Struct

from chaos.checks.growth.series import Series
from chaos.checks.growth.trend_fit import Fit, TrendShape, fit

MB = 1_000_000
Unit = Literal["bytes", "count", "share", "seconds"]


class Figure(NamedTuple):
    words: str
    unit: Unit
    # Less growth than this over a whole window is none, however regular.
    least_growth: float
    least_share_of_level: float = 0.0


FIGURES = {
    "memory": Figure("memory", "bytes", 4 * MB),
    "gpu-memory": Figure("GPU memory", "bytes", 32 * MB),
    "descriptors": Figure("file descriptors", "count", 10),
    "sockets": Figure("sockets", "count", 10),
    "threads": Figure("threads", "count", 10),
    "processes": Figure("processes", "count", 5),
    "tasks": Figure("live tasks", "count", 20),
    "idle-kv": Figure("idle KV usage", "share", 0.01),
    "first-token-p50": Figure("median time to first token", "seconds", 0.01, 0.2),
    "first-token-p95": Figure("p95 time to first token", "seconds", 0.01, 0.2),
    "inter-token-p50": Figure("median time between tokens", "seconds", 0.002, 0.2),
    "inter-token-p95": Figure("p95 time between tokens", "seconds", 0.002, 0.2),
}


class Trend(Struct):
    figure: str
    # A role of the server's processes, or `server` for the whole.
    role: str
    lifetime: int
    shape: TrendShape
    unit: Unit
    since: float
    until: float
    last: float
    per_hour: float
    per_hour_low: float
    per_hour_high: float
    per_request: float
    seconds_to_limit: float | None
    # The requests in flight grew too, which may be all there is to it.
    load_grew: bool
    # From /metrics, which covers the API server alone.
    from_metrics: bool
    # The lifetime's requests from workloads that may have the server compile a grammar.
    grammar_requests: int = 0
    replica: str | None = None
    prefix_cache_blocks: int | None = None
    picture_requests: int = 0


class LifetimeSeries:
    def __init__(self, number: int, began: float) -> None:
        self.number = number
        self.began = began
        self.api_started: float | None = None
        self.series: defaultdict[tuple[str, str], Series] = defaultdict(Series)
        self.in_flight = Series()
        self.grammar_requests = self.picture_requests = 0
        self.prefix_cache_blocks: int | None = None

    def trends(self, shortest: float) -> list[Trend]:
        """Of the series that span `shortest` seconds."""
        trends = []
        for (name, role), series in self.series.items():
            figure = FIGURES[name]
            least = max(figure.least_growth, figure.least_share_of_level * series.last_value)
            by_floor = figure.unit != "seconds"
            if series.seconds >= shortest and (found := fit(series.buckets, least, by_floor)):
                trends.append(self._trend(name, role, series, found))
        return trends

    def _trend(self, name: str, role: str, series: Series, found: Fit) -> Trend:
        hourly = 3600 * found.requests_per_second
        left = None
        if found.shape == "growing" and series.room is not None:
            left = round(series.room / (found.slope * found.requests_per_second))
        return Trend(
            figure=name,
            role=role,
            lifetime=self.number,
            shape=found.shape,
            unit=FIGURES[name].unit,
            since=found.since,
            until=series.last_at,
            last=_rounded(series.last_value),
            per_hour=_rounded(found.slope * hourly),
            per_hour_low=_rounded(found.low * hourly),
            per_hour_high=_rounded(found.high * hourly),
            per_request=_rounded(found.slope),
            seconds_to_limit=left,
            load_grew=self._load_grew(found.since),
            from_metrics=self.api_started is not None and role == "api",
            grammar_requests=self.grammar_requests,
            picture_requests=self.picture_requests,
            prefix_cache_blocks=self.prefix_cache_blocks,
        )

    def _load_grew(self, since: float) -> bool:
        loads = [bucket.mean for bucket in self.in_flight.buckets if bucket.at >= since]
        third = len(loads) // 3
        return third > 0 and sum(loads[-third:]) > 1.25 * sum(loads[:third]) + 2 * third


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
