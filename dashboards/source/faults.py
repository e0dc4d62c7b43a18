"""Faults and recovery."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source.board import board
from dashboards.source.panels import Panels, bars, graph, states
from dashboards.source.promql import (
    FAULT_WAS_ACTIVE,
    SEES_CANCELLATIONS,
    UNPLANNED,
    ours,
    rate,
    steps,
    summed,
    those_above_zero,
    total,
)

_SERVER_STATES = {
    0: ("Starting", "#808080"),
    1: ("Serving", "green"),
    2: ("Down by a fault", "orange"),
    3: ("Down, unplanned", "red"),
    4: ("Hung, /health says 200", "dark-red"),
}


def build() -> Dashboard:
    rows = {"Faults": _faults(), "Deaths and errors": _harm(), "Recovery": _recovery()}
    return board("faults", "faults and recovery", "What was injected, and what followed.", rows)


def _faults() -> Panels:
    up, hung = ours("server_up"), ours("server_hung_but_healthy")
    planned, unplanned = ours("server_down", 'injected="true"'), ours("server_down", UNPLANNED)
    ranked = [
        f"{rank} * {summed(s, 'replica')}" for rank, s in ((4, hung), (3, unplanned), (2, planned))
    ]
    state = " or ".join([*(f"{one} > 0" for one in ranked), summed(up, "replica")])
    return [
        states(
            "Server", "Whether it produces tokens.", {"replica {{replica}}": state}, _SERVER_STATES
        )
        .span(24)
        .height(4),
        states(
            "Scheduled faults",
            "A lethal fault lasts until the server is back. A short one fills a whole step.",
            {"{{fault}}": f"max by (fault) ({FAULT_WAS_ACTIVE})"},
            {0: (" ", "transparent"), 1: ("Active", "orange")},
        )
        .no_value("None scheduled")
        .span(16),
        bars(
            "Faults that took effect",
            "Since the run began. A socket fault counts once for each request that it strikes.",
            {"{{fault}}": total(ours("faults_total"), "fault")},
        ).no_value("No faults"),
    ]


def _harm() -> Panels:
    deaths = total(ours("engine_deaths_total"), "cause, injected")
    kinds = "kind, injected"
    cancelled = rate(ours("cancelled_errors_total"), "replica, kind")
    return [
        bars(
            "Engine deaths by cause",
            "Since the run began. The cause is `unknown` where no log named one.",
            {"{{cause}} {{origin}}": those_above_zero(_with_origin(deaths), "cause")},
        ),
        graph(
            "Outages",
            "Times that the server was lost, in each step of the graph.",
            {
                "{{kind}} {{origin}}": _with_origin(steps(ours("outages_total"), kinds)),
            },
        ),
        graph(
            "CancelledErrors",
            "A gap means that neither the server's log nor the probe could be read.",
            {"{{kind}}": summed(f"{cancelled} and on (replica) {SEES_CANCELLATIONS} == 1", "kind")},
            "cps",
        ),
    ]


def _with_origin(expression: str) -> str:
    injected = f'label_replace({expression}, "origin", "(injected)", "injected", "true")'
    return f'label_replace({injected}, "origin", "(unplanned)", "injected", "false")'


def _recovery() -> Panels:
    count = total(ours("recovery_seconds_count"), "fault")
    buckets = total(ours("recovery_seconds_bucket"), "fault, le")
    since = "From a lethal fault, the end of any other fault or an unplanned loss, to a token."
    harmed = ours("requests_total", 'outcome=~"excused|failed"')
    return [
        bars(
            "Mean time to recover",
            since,
            {"{{fault}}": f"{total(ours('recovery_seconds_sum'), 'fault')} / ({count} > 0)"},
            "s",
        ).no_value("No recovery yet"),
        bars(
            "p95 time to recover",
            f"{since} Estimated from buckets.",
            {"{{fault}}": f"histogram_quantile(0.95, {buckets}) and {count} > 0"},
            "s",
        ).no_value("No recovery yet"),
        graph(
            "Requests that suffered",
            "A fault excuses only the harm that it is meant to do. The rest has failed.",
            {"{{outcome}}": rate(harmed, "outcome")},
            "reqps",
        ),
    ]
