"""What `soak --preflight` prints: whether the real run would test what it is meant to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chaos.checks.logged_errors import NO_LOG
from chaos.events import Source
from chaos.state.history import History
from chaos.util.durations import format_duration

_MAX_FIRINGS_SHOWN = 40
_REMEDIES: dict[Source, str] = {
    "log": NO_LOG,
    "process": "Pass --pid, or launch the server.",
    "health": "/health does not answer with 200.",
    "metrics": "/metrics shows no vLLM gauges.",
    "probe": "Launch vLLM without --no-probe, or pass --probe-dir.",
}


class PlannedFiring(NamedTuple):
    at: float
    fault: str
    lethal: bool
    # Seconds for which it keeps a living server from serving.
    pause: float


def preflight_lines(
    history: History, firings: Sequence[PlannedFiring], startup: float | None
) -> Iterator[str]:
    """`startup` is how long the server took to start, if we saw it start."""
    scenario = history.scenario
    seen = set.intersection(*(one.sources.ever_seen for one in history.replicas or [history]))
    yield "Workloads"
    yield from _table(_workloads(history))
    yield "Monitors"
    yield from _table(
        (source, "works" if source in seen else f"not observed. {remedy}")
        for source, remedy in _REMEDIES.items()
    )
    span = f" over {format_duration(scenario.duration)}" if scenario.duration else ""
    yield f"Fault schedule{span}, with --seed {scenario.seed}"
    yield from _table(_schedule(history, firings))
    yield f"Downtime to expect: {_downtime(firings, startup)}"


def _workloads(history: History) -> Iterator[tuple[str, str]]:
    for name in history.workloads:
        failed = history.requests.by_workload[name, "failed"]
        state = "works" if history.requests.exercised[name] else "never did its job"
        yield name, state + (f"; {failed} requests failed" if failed else "")
    for skip in history.skipped:
        if skip.kind == "workload":
            yield skip.name, f"skipped. {skip.reason}"


def _schedule(history: History, firings: Sequence[PlannedFiring]) -> Iterator[tuple[str, str]]:
    scheduled = {firing.fault for firing in firings}
    if unscheduled := [f for f in history.planned_faults if f not in scheduled]:
        yield "any time", ", ".join(unscheduled)
    for firing in firings[:_MAX_FIRINGS_SHOWN]:
        yield format_duration(firing.at), firing.fault + (" (restart)" if firing.lethal else "")
    if len(firings) > _MAX_FIRINGS_SHOWN:
        yield "...", f"{len(firings) - _MAX_FIRINGS_SHOWN:,} more"
    for skip in history.skipped:
        if skip.kind == "fault":
            yield "never", f"{skip.name}. {skip.reason}"


def _downtime(firings: Sequence[PlannedFiring], startup: float | None) -> str:
    restarts = sum(firing.lethal for firing in firings)
    parts = []
    if restarts and startup:
        each, total = format_duration(startup), format_duration(restarts * startup)
        parts.append(
            f"about {total} on top of the duration ({restarts} x {each}, as this start took)"
        )
    elif restarts:
        parts.append(f"{restarts} x the time that the server's supervisor needs to restart it")
    if paused := sum(firing.pause for firing in firings):
        parts.append(f"{format_duration(paused)} of pauses within the duration")
    return ", and ".join(parts) or "none"


def _table(rows: Iterator[tuple[str, str]]) -> Iterator[str]:
    listed = list(rows) or [("none", "")]
    # One long label must not push every other row off the screen.
    width = min(max(len(label) for label, _ in listed), 24)
    return (f"  {label:{width}}  {text}".rstrip() for label, text in listed)
