"""The Prometheus endpoint."""

import errno
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from chaos.checks.judge import Judge
from chaos.checks.verdict import EXIT_STATUS
from chaos.errors import UsageError
from chaos.events import OUTCOMES, SOURCES, ServerSample
from chaos.histogram import BOUNDS, Histogram
from chaos.options import DEFAULT_METRICS_PORT

Series = dict[tuple[str, ...], float]


class Exporter(Collector):
    def __init__(self, judge: Judge, host: str | None, port: int | None) -> None:
        self._judge = judge
        self.refresh()
        registry = CollectorRegistry()
        registry.register(self)
        host = host or "127.0.0.1"
        # Unless a port was asked for, a second soak on this host takes any free one.
        for candidate in (DEFAULT_METRICS_PORT, 0) if port is None else (port,):
            try:
                self._server, _ = start_http_server(candidate, host, registry)
                break
            except (OSError, OverflowError, UnicodeError) as error:
                in_use = getattr(error, "errno", None) == errno.EADDRINUSE
                if port is not None or not in_use:
                    why = "the port is in use. Choose another --metrics-port" if in_use else error
                    raise UsageError(
                        f"The exporter can't listen on {host}:{candidate}: {why}."
                    ) from None
        self.url = (
            f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_port}/metrics"
        )

    def refresh(self, event: object = None, _: object = None) -> None:
        """Scrapes come on another thread, so they get a finished snapshot."""
        if not isinstance(event, ServerSample):
            self._snapshot = list(metrics_of(self._judge))

    def collect(self) -> list[Metric]:
        return self._snapshot

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def metrics_of(judge: Judge) -> Iterator[Metric]:
    """Every series starts at zero, or `increase()` would miss its first step."""
    history, verdict = judge.history, judge.verdict()
    workloads = [choice.name for choice in history.scenario.workloads] or [""]
    yield _counter(
        "requests",
        "Requests by workload and outcome.",
        ["workload", "outcome"],
        {
            (name, outcome): history.requests[name, outcome]
            for name in workloads
            for outcome in OUTCOMES
        },
    )
    deaths: Series = {("false",): 0, ("true",): 0}
    for (_, injected), count in history.deaths.items():
        deaths[(str(injected).lower(),)] += count
    yield _counter(
        "engine_deaths", "Engine deaths, by whether a fault caused them.", ["injected"], deaths
    )
    yield _counter(
        "cancelled_errors",
        "CancelledErrors in the server. Meaningless while vllm_chaos_observing is 0 for the log "
        "and the probe.",
        ["kind"],
        {
            (kind,): history.cancelled_errors[kind]
            for kind in ("unplanned", "injected", "cancel_scope")
        },
    )
    faults: Series = {(choice.name,): 0 for choice in history.scenario.faults}
    faults |= {(name,): count for name, count in history.faults_fired.items()}
    yield _counter("faults", "Faults that took effect.", ["fault"], faults)
    yield _counter("chunks", "Stream events that were checked.", [], {(): history.chunks})
    yield _counter(
        "undelivered", "Arrivals that found no free user.", [], {(): history.undelivered}
    )
    seeing: Series = {(source,): history.sees(source) for source in SOURCES}
    yield _gauge("observing", "1 while this source of evidence can be read.", ["source"], seeing)
    yield _gauge("server_up", "1 while the server produces tokens.", [], {(): history.is_serving})
    if (probed := history.probe_sample) and history.sees("probe"):
        yield _gauge("server_tasks", "Live asyncio tasks in the server.", [], {(): probed.tasks})
        text = "The worst event-loop lag in an API server, of late."
        yield _gauge("server_loop_lag_seconds", text, [], {(): probed.lag})
    in_flight = history.last_tally.in_flight if history.last_tally else 0
    yield _gauge("requests_in_flight", "Requests that are open.", [], {(): in_flight})
    so_far: Series = {(result,): result == verdict.verdict for result in EXIT_STATUS}
    yield _gauge(
        "verdict", "1 for the verdict that the run has earned so far.", ["verdict"], so_far
    )
    yield _histogram("first_token_seconds", "Time to a stream's first token.", history.first_token)
    yield _histogram("inter_token_seconds", "Time between a stream's tokens.", history.inter_token)


def _counter(name: str, text: str, labels: list[str], series: Series) -> Metric:
    return _filled(CounterMetricFamily(f"vllm_chaos_{name}", text, labels=labels), series)


def _gauge(name: str, text: str, labels: list[str], series: Series) -> Metric:
    return _filled(GaugeMetricFamily(f"vllm_chaos_{name}", text, labels=labels), series)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, series: Series) -> Metric:
    for labels, value in series.items():
        family.add_metric(labels, value)
    return family


def _histogram(name: str, text: str, histogram: Histogram) -> Metric:
    bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(
        f"vllm_chaos_{name}", text, buckets=buckets, sum_value=histogram.seconds
    )
