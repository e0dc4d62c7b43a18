"""Can we release?"""

from grafana_foundation_sdk.builders import stat, timeseries
from grafana_foundation_sdk.models.common import BigValueColorMode
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source.board import board
from dashboards.source.panels import (
    Panels,
    bars,
    coloured,
    graph,
    mapped,
    names,
    number,
    states,
)
from dashboards.source.promql import (
    SEES_CANCELLATIONS,
    UNPLANNED,
    last,
    of_run,
    ours,
    rate,
    summed,
    those_above_zero,
    total,
)

# The exit status so far, plus 10 while the run goes on, or 20 if its tester has vanished.
_ANSWERS = {
    0: ("Yes: passed", "green"),
    1: ("No: failed", "red"),
    3: ("No: inconclusive", "orange"),
    10: ("Not yet: passing so far", "blue"),
    11: ("No: failing", "red"),
    13: ("Not yet: inconclusive so far", "orange"),
    20: ("No: the tester went silent", "orange"),
    21: ("No: failed", "red"),
    23: ("No: the tester went silent", "orange"),
}
_OUTCOME_COLOURS = {
    "ok": "green",
    "rejected": "yellow",
    "abandoned": "blue",
    "excused": "orange",
    "failed": "red",
}


def build() -> Dashboard:
    rows = {"Can we release?": _answer(), "Why": _reasons(), "Load": _load(), "Tester": _tester()}
    return board("overview", "overview", "The verdict of a soak, and its grounds.", rows)


def _verdict() -> stat.Panel:
    failed, unsure = (total(of_run("verdict", f'verdict="{v}"')) for v in ("fail", "inconclusive"))
    is_silent = f"(absent({of_run('run_ended')}) or on () vector(0))"
    stage = f"10 * (1 - {total(of_run('run_ended'))}) * (1 + sum({is_silent}))"
    is_soak = last(of_run("run_info", 'mode="soak"'))
    about = (
        "The whole run's verdict as of the end of the time range. It is green only once the run "
        "has ended with a pass. A watch or a preflight gives none."
    )
    answer = {"verdict": f"({failed} + 3 * {unsure} + {stage}) and on () {is_soak}"}
    panel = number("Can we release?", about, answer, "none", None).mappings(mapped(_ANSWERS))
    return panel.color_mode(BigValueColorMode.BACKGROUND).no_value("No verdict").span(6)


def _once_met(count: str) -> str:
    """A zero says nothing of a server that never came up."""
    return f"{count} > 0 or ({count} and on () {last(ours('server_info'))})"


def _answer() -> Panels:
    done = f"{total(of_run('run_load_seconds'))} / {total(of_run('run_planned_seconds'))}"
    lost = {
        "deaths": _once_met(total(ours("engine_deaths_total", UNPLANNED))),
        "hangs": _once_met(total(ours("outages_total", UNPLANNED, 'kind="hang"'))),
    }
    failed = total(ours("requests_total", 'outcome="failed"'))
    cancelled = total(ours("cancelled_errors_total", 'kind!="injected"'), "replica")
    was_seen = f"max_over_time({SEES_CANCELLATIONS}[$__range]) == 1"
    leaks = total(ours("findings", 'check="leaks"', 'severity!="waived"'))
    was_fitted = last(ours("server_growing", 'figure="memory"'))
    return [
        _verdict(),
        number(
            "Progress",
            "Time under load, as a share of the planned duration.",
            {"done": f"clamp_max({done}, 1)"},
            "percentunit",
            None,
        ).no_value("No set duration"),
        number(
            "Errors",
            "Distinct findings that fail the run. The run folder has their evidence.",
            {"errors": _once_met(total(ours("findings", 'severity="error"')))},
        ),
        number("Unplanned", "Engine deaths and hangs that no fault caused.", lost),
        number(
            "Failed requests",
            "Requests that went wrong with no fault to excuse it, waived or not.",
            {"failed": f"{failed} and on () {total(ours('requests_total'))} > 0"},
        ).no_value("No load"),
        number(
            "CancelledErrors",
            "Those that no fault caused, in replicas whose log or probe could be read.",
            {"cancelled": f"sum({cancelled} and on (replica) {was_seen})"},
            bad="orange",
        ),
        number(
            "Leaks and drift",
            "Figures that grow steadily. Telling needs several minutes of one server lifetime.",
            {"leaks": f"{leaks} and on () {was_fitted}"},
        ).no_value("Too little data"),
    ]


def _reasons() -> Panels:
    findings = total(ours("findings"), "check, severity")
    violations = total(ours("violations_total"), "check")
    has_load = f"{total(ours('requests_total'))} > 0"
    return [
        names(
            "Run",
            "The kind of run, its scenario and its seed.",
            {"{{mode}} {{scenario}} {{seed}}": last(of_run("run_info"))},
        ),
        names(
            "Server",
            "What it was run against.",
            {"{{model}}, vLLM {{version}}, {{url}}": last(ours("server_info"))},
        ),
        bars(
            "Findings by check",
            "A finding is one cause, however often it shows.",
            {"{{check}} {{severity}}": those_above_zero(findings, "check")},
        ),
        bars(
            "Violations by check",
            "Requests that broke each check.",
            {"{{check}}": f"({those_above_zero(violations, 'check')}) and on () {has_load}"},
        ).no_value("No load"),
        states(
            "Evidence",
            "Which sources could be read, in every chosen replica. A pass says nothing about the "
            "others.",
            {"{{source}}": f"min by (source) ({ours('observing')})"},
            {0: ("Not observed", "#808080"), 1: ("Observed", "green")},
        ),
    ]


def _load() -> Panels:
    outcomes = {"{{outcome}}": rate(ours("requests_total"), "outcome")}
    return [
        coloured(
            graph("Outcomes", "Every request ends in exactly one of these.", outcomes, "reqps"),
            _OUTCOME_COLOURS,
        ),
        graph(
            "Workloads",
            "Requests that ended, by workload.",
            {"{{workload}}": rate(ours("requests_total"), "workload")},
            "reqps",
        ),
        graph(
            "Stream events",
            "Chunks that arrived and were checked.",
            {"chunks": rate(ours("chunks_total"))},
            "cps",
        ),
        _latency("First token", "first_token"),
        _latency("Between tokens", "inter_token"),
        graph(
            "In flight",
            "The tester's open requests.",
            {"replica {{replica}}": summed(ours("requests_in_flight"), "replica")},
        ),
    ]


def _tester() -> Panels:
    cpu = {
        "controller": rate(of_run("conductor_cpu_seconds_total")),
        "load": rate(of_run("load_cpu_seconds_total")),
        "busiest load process": f"max({of_run('load_busiest_cpu_ratio')})",
    }
    return [
        graph(
            "Tester's CPU",
            "As a share of one core. With one process near 100%, the tester limits the load.",
            cpu,
            "percentunit",
        ),
        graph(
            "Schedule lag",
            "The furthest that the load ran behind in the last half minute.",
            {"lag": f"max({ours('schedule_lag_seconds')})"},
            "s",
        ),
        graph(
            "Undelivered arrivals",
            "Under a set rate, arrivals that found no free user.",
            {"undelivered": rate(ours("undelivered_total"))},
            "reqps",
        ),
    ]


def _latency(title: str, figure: str) -> timeseries.Panel:
    """Not from the histogram, whose buckets are up to 50% wide."""
    about = "As clients saw it in the last half minute, on the slowest replica."
    worst = f"max by (percentile) ({ours(f'recent_{figure}_seconds')})"
    return graph(title, about, {"p{{percentile}}": worst}, "s")
