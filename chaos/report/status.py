"""Where a run stands: as a panel for a terminal, or as one line for a log."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from math import ceil

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from chaos.checks.base import Finding
from chaos.evaluate.evaluator import Evaluator
from chaos.events import OUTCOMES, Tally
from chaos.report.time_left import TimeLeft
from chaos.report.words import STYLES, counted, label_of, on_replica, one_line
from chaos.state.history import History
from chaos.util import clock
from chaos.util.durations import format_duration

_TALLIES_IN_A_RATE = 6
_EXACT_BELOW = 300.0
_MAX_FINDINGS, _MAX_REPLICAS = 5, 8


class Status:
    def __init__(self, evaluator: Evaluator, elapsed: Callable[[], float]) -> None:
        self._evaluator = evaluator
        self._elapsed = elapsed
        self._tallies: dict[int, deque[Tally]] = defaultdict(
            lambda: deque(maxlen=_TALLIES_IN_A_RATE)
        )
        self._estimates: list[TimeLeft] = []

    def note(self, tally: Tally) -> None:
        self._tallies[tally.replica].append(tally)

    def line(self) -> str:
        histories = self._histories
        if waiting := self._waiting():
            return waiting
        parts = [self._time(), self._load(), _outcomes(histories), _deaths(histories)]
        parts += [_count(self._evaluator.findings()), self._trouble()]
        return " | ".join(filter(None, parts))

    def panel(self) -> RenderableType:
        histories, findings = self._histories, self._evaluator.findings()
        if waiting := self._waiting():
            return Text(waiting)
        trouble = self._trouble()
        rows = [
            ("Time", self._time(), ""),
            ("Load", self._load(), ""),
            ("Outcomes", f"{_outcomes(histories)}; {_deaths(histories)}", ""),
            ("Fault", trouble or "none active", "bold magenta" if trouble else ""),
        ]
        for history in histories[:_MAX_REPLICAS] if len(histories) > 1 else ():
            rows.append(("Replica", f"{history.label}: {_share(history)}", ""))
        rows.append(("Findings", _count(findings), ""))
        for finding in findings[:_MAX_FINDINGS]:
            where = on_replica(finding.replica)
            text = f"{label_of(finding)} x{finding.count:,} {finding.signature}{where}"
            rows.append(("", text, STYLES[label_of(finding)]))
        grid = Table.grid(padding=(0, 2), expand=True)
        grid.add_column(style="bold", no_wrap=True)
        grid.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
        for name, text, style in rows:
            grid.add_row(name, Text(one_line(text), style))
        duration = histories[0].scenario.duration
        bar = Table.grid(expand=True)
        bar.add_row(ProgressBar(duration, self._elapsed()) if duration else Rule(style="dim"))
        return Group(bar, grid)

    @property
    def _histories(self) -> list[History]:
        return self._evaluator.histories

    def _waiting(self) -> str | None:
        if any(history.load for history in self._histories):
            return None
        waited = round(clock.now() - (self._histories[0].started.at or clock.now()))
        if any(history.lifetime for history in self._histories):
            return f"Finding out what the idle server can do ({format_duration(waited)})"
        return f"Waiting for the server's first token ({format_duration(waited)})"

    def _time(self) -> str:
        elapsed, duration = round(self._elapsed()), self._histories[0].scenario.duration
        if not duration:
            return f"{format_duration(elapsed)}, until stopped"
        loaded = [history for history in self._histories if history.load and not history.router]
        if len(self._estimates) != len(loaded):
            self._estimates = [TimeLeft(history) for history in loaded]
        left = max(one.seconds(self._elapsed(), clock.now()) for one in self._estimates)
        done = f"{format_duration(min(elapsed, duration))} of {format_duration(duration)} of load"
        if elapsed >= round(duration) and not self._trouble():
            return f"{done}, finishing"
        step = 60 if left > _EXACT_BELOW else 5
        return f"{done}, about {format_duration(step * ceil(left / step))} left"

    def _load(self) -> str:
        requests = chunks = 0.0
        for first, *later in self._tallies.values():
            if later and (seconds := later[-1].at - first.at) > 0:
                requests += sum(c.requests for tally in later for c in tally.counts) / seconds
                chunks += sum(tally.chunks for tally in later) / seconds
        in_flight = sum(tallies[-1].in_flight for tallies in self._tallies.values())
        return f"{in_flight:,} in flight, {requests:,.1f} requests/s, {chunks:,.0f} chunks/s"

    def _trouble(self) -> str:
        histories, parts = self._histories, []
        for history in histories:
            where = f" ({history.label})" if len(histories) > 1 else ""
            parts += [f"{fault.fault}{where}" for fault in history.own_open_faults]
            if history.cache.was_filling(clock.now()):
                parts.append(f"filling the KV cache{where}")
            if outage := history.outage:
                down_for = format_duration(round(clock.now() - outage.began))
                parts.append(f"server down for {down_for}{where}")
            elif history.up_since is None:
                parts.append(f"waiting for the server's first token{where}")
        return ", ".join(parts)


def _share(history: History) -> str:
    return f"{history.routed:,} answered" if history.router else _outcomes([history])


def _outcomes(histories: list[History]) -> str:
    counts = {outcome: sum(history.total(outcome) for history in histories) for outcome in OUTCOMES}
    return ", ".join(f"{n:,} {outcome}" for outcome, n in counts.items() if n or outcome == "ok")


def _deaths(histories: list[History]) -> str:
    deaths = sum(history.outages.deaths.total() for history in histories)
    unplanned = sum(history.outages.unplanned_deaths for history in histories)
    return counted(deaths, "death") + (f" ({unplanned} unplanned)" if deaths else "")


def _count(findings: list[Finding]) -> str:
    counts = Counter(map(label_of, findings))
    parts = [
        f"{n} waived" if label == "waived" else counted(n, label) for label, n in counts.items()
    ]
    return ", ".join(parts) or "no findings"
