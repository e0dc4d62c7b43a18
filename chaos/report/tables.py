"""The tables of a report, as text."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from chaos.checks.growth.trend_words import amount, deciding, subject
from chaos.checks.growth.trends import Trend
from chaos.evaluate.recovery_figures import Spread
from chaos.evaluate.verdict import Verdict
from chaos.events import OUTCOMES
from chaos.report.model import Report
from chaos.report.words import FLAWS, answer_shares, clipped, on_replica, out_of
from chaos.scenario import Duration, Gate
from chaos.util.durations import format_duration

_MAX_ROWS, _LONGEST_CELL = 200, 300


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    # Whether the columns after the first are figures, to be set flush right.
    has_figures: bool = True


def _table(
    title: str, headings: list[str], rows: Sequence[Sequence[object]], figures: bool = True
) -> Table:
    def cell(value: object) -> str:
        return f"{value:,}" if isinstance(value, int) else clipped(str(value), _LONGEST_CELL)

    return Table(title, headings, [list(map(cell, row)) for row in rows[:_MAX_ROWS]], figures)


def replicas(verdict: Verdict) -> Table:
    if any(replica.name for replica in verdict.replicas):
        rows = [
            [
                one.title,
                one.verdict,
                one.totals.requests or one.routed or 0,
                one.totals.unplanned_deaths,
            ]
            for one in verdict.replicas
        ]
        return _table("Fleet", ["Part", "Verdict", "Requests", "Unplanned deaths"], rows)
    return _table(
        "Replicas",
        ["Replica", "Verdict", *map(str.capitalize, OUTCOMES), "Unplanned deaths"],
        [
            [
                f"{number}: {replica.url}",
                replica.verdict,
                *(getattr(replica.totals, outcome) for outcome in OUTCOMES),
                replica.totals.unplanned_deaths,
            ]
            for number, replica in enumerate(verdict.replicas, 1)
        ],
    )


def recovery(verdict: Verdict) -> Table:
    def times(spread: Spread) -> str:
        if spread.mean is None or spread.worst is None:
            return "-"
        worst = f" (worst {format_duration(spread.worst)})" if spread.count > 1 else ""
        return format_duration(spread.mean) + worst

    return _table(
        "Recovery",
        ["Fault", "Fired", "Detected in", "Next token in", "Requests excused", "Requests harmed"],
        [
            [
                row.fault + on_replica(row.replica),
                row.fired,
                times(row.seconds_to_detect),
                times(row.seconds_to_token),
                row.excused,
                row.harmed,
            ]
            for row in verdict.recovery
        ],
    )


def trend_name(trend: Trend) -> str:
    name = subject(trend).removeprefix("the ")
    return name[0].upper() + name[1:]


def trends(verdict: Verdict) -> Table:
    """Memory, and whatever else grows."""
    return _table(
        "Trends",
        ["Series", "Shape", "Over", "Last", "Change an hour", "99.8% interval"],
        [
            [
                trend_name(trend) + on_replica(trend.replica),
                trend.shape.replace("-", " "),
                format_duration(trend.until - trend.since),
                amount(trend.last, trend.unit),
                amount(trend.per_hour, trend.unit),
                " to ".join(
                    amount(end, trend.unit) for end in (trend.per_hour_low, trend.per_hour_high)
                ),
            ]
            for trend in deciding(verdict.trends)
            if trend.unit == "bytes" or trend.shape != "no-trend"
        ],
    )


def workloads(report: Report) -> Table:
    sent = [history.requests.by_workload for history in report.evaluator.histories]
    return _table(
        "Workloads",
        ["Workload", "Did its job", *map(str.capitalize, OUTCOMES)],
        [
            [name, done, *(sum(one[name, end] for one in sent) for end in OUTCOMES)]
            for name, done in report.verdict.workloads.items()
        ],
    )


def answers(verdict: Verdict) -> Table:
    rows = [
        [api, judged, *map(out_of, shares.values())]
        for api, judged, shares in answer_shares(verdict)
    ]
    return _table("Answers", ["API", "Judged", *map(str.capitalize, FLAWS)], rows)


def faults(verdict: Verdict) -> Table:
    rows = [[name, n or "never"] for name, n in verdict.faults.items()]
    return _table("Faults", ["Fault", "Took effect"], rows)


def skipped(verdict: Verdict) -> Table:
    rows = [[f"{s.kind} {s.name}", s.reason] for s in verdict.skipped]
    return _table("Skipped", ["Part", "Why"], rows, figures=False)


def limits(report: Report) -> Table:
    started, usual = report.started, asdict(Gate())
    rows = [
        [key, format_duration(value) if isinstance(value, Duration) else str(value)]
        for key, value in asdict(started.scenario.gate).items()
        if value != usual[key]
    ]
    rows += [["strict", "Warnings fail the run"]] if started.strict else []
    rows += [["baseline", started.baseline.run]] if started.baseline else []
    rows += [[f"waiver {waiver.signature}", waiver.reason] for waiver in started.scenario.waivers]
    return _table("Gate and waivers", ["Setting", "Value"], rows, figures=False)
