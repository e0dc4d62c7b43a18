"""A run as Locust's web UI shows it. The texts are ready to read, and times count from the load."""

from typing import Literal

from msgspec import Struct


class ServerRow(Struct):
    url: str
    state: Literal["absent", "starting", "serving", "silent", "down"]
    detail: str


class FaultRow(Struct):
    name: str
    state: Literal["scheduled", "queued", "active", "over", "missed", "cut short", "not fired"]
    when: str = ""
    effect: str = ""


class CauseRow(Struct):
    title: str
    # error, warning or waived.
    label: str
    fails: bool
    count: int
    # The id of a known defect.
    known: str | None
    seen: str
    meaning: str
    next_step: str


class Assessment(Struct):
    """What the findings amount to, so far or at the end."""

    # None while the run goes on.
    verdict: str | None
    # A headline, and what backs it.
    reasons: list[str]
    # The worst first. The reasons say so if some are left out.
    causes: list[CauseRow]
    failing: int


class FirstTokenChart(Struct):
    times: list[float]
    p50: list[float | None]
    p99: list[float | None]
    # Faults and outages: their kind, start and end.
    marks: list[tuple[str, float, float]]


class RunView(Struct):
    # Empty until the load has begun.
    figures: list[tuple[str, str]]
    servers: list[ServerRow]
    faults: list[FaultRow]
    assessment: Assessment
    chart: FirstTokenChart
