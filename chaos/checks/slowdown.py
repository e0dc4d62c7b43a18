"""A server that becomes many times slower in one step. docs/leaks.md gives the method."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import log
from statistics import median
from typing import NamedTuple

from chaos import events
from chaos.checks.base import Check
from chaos.checks.bottleneck import is_late, is_saturated
from chaos.core.findings import FindingKind, Severity, signature_of
from chaos.state.history import History
from chaos.util.durations import format_duration, format_latency
from chaos.util.histogram import Histogram

FACTOR = 8
_WINDOW_SECONDS, _WINDOW_REQUESTS = 5.0, 10
_FEWEST_WINDOWS, _COMPARED_WINDOWS, _REMEMBERED_WINDOWS = 3, 7, 200
_DOUBT_AFTER, _WARNING_AFTER, _ERROR_AFTER = 10.0, 15.0, 60.0
# Shorter gaps are chunks that arrived together, and say nothing of the engine's pace.
_SHORTEST_GAP = 0.001
_FEWEST_GAPS = 20
_WORDS = {
    "inter-token": "The median time between tokens",
    "first-token": "The median time to first token",
    "request": "The mean time of a request",
}
_SHARED = "The server has other users, whose load may explain it."
_TOO_SHORT = (
    f"Not enough data: it needs {_FEWEST_WINDOWS + 1} stretches of {_WINDOW_SECONDS:g} s and "
    f"{_WINDOW_REQUESTS} successful requests, with no fault and no lag of the tester's."
)

SLOWDOWN = FindingKind(
    "slowdown",
    "error",
    "The server suddenly became many times slower under the same load.",
    "Users wait far longer, though nothing fails. It is a warning if it passed within a minute.",
    "Look at that moment for a throttled GPU, preemptions, a lost compiled graph, or other work "
    "on the server's machine.",
    replay="never",
)


@dataclass
class _Window:
    """Tallies, pooled until they are enough for a median."""

    began: float
    is_open_loop: bool
    in_flight_before: int
    seconds: float = 0.0
    requests: int = 0
    in_flight_seconds: float = 0.0
    # Users, or arrivals a second in an open loop.
    loads: list[float] = field(default_factory=list)
    first_token: Histogram = field(default_factory=Histogram)
    inter_token: Histogram = field(default_factory=Histogram)


class _Reading(NamedTuple):
    is_open_loop: bool
    load: float
    seconds: float


@dataclass
class _SlowSpell:
    figure: str
    began: float
    usual: float
    latest: float = 0.0
    windows: int = 0
    seconds: float = 0.0

    @property
    def is_certain(self) -> bool:
        return self.windows >= _FEWEST_WINDOWS and self.seconds >= _WARNING_AFTER

    def words(self) -> str:
        usual, latest = format_latency(self.usual), format_latency(self.latest)
        return f"{_WORDS[self.figure]} rose from {usual} to {latest}"


class Slowdown(Check):
    name = "slowdown"
    summary = f"The server does not suddenly become {FACTOR} times slower under the same load."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._last: events.Tally | None = None
        self._window: _Window | None = None
        self._readings: dict[str, deque[_Reading]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED_WINDOWS)
        )
        self._spell: _SlowSpell | None = None
        self._has_socket_faults = self._is_shared = self._has_compared = False
        # A request's gaps are reported when it ends, so the slowest show only after the load.
        self._last_gaps = Histogram()
        self._undisturbed_for = 0.0

    def observe(self, event: events.Event) -> None:
        match event:
            case events.Tally():
                self._has_socket_faults |= bool(event.socket_faults)
                self._take(event)
                self._last = event
            case events.RunResumed():
                self._last = self._window = None
            case events.QuietPoint(state="shared"):
                self._is_shared = True
            case events.RunEnded():
                self._conclude()

    def doubts(self) -> Iterator[str]:
        if not self.history.ended or self._is_shared or (self._spell and self._spell.is_certain):
            return
        spells = (self._spell, self._unfinished_spell())
        if spell := next((one for one in spells if one and one.seconds >= _DOUBT_AFTER), None):
            yield f"{spell.words()} shortly before the end. Run for longer to tell if that lasts."

    def why_skipped(self) -> str | None:
        return _TOO_SHORT if self.history.total() and not self._has_compared else None

    def _unfinished_spell(self) -> _SlowSpell | None:
        """A server may become so slow that too few requests end to fill a window."""
        window, gaps = self._window, self._last_gaps
        if window is None or window.is_open_loop or gaps.samples < _FEWEST_GAPS:
            return None
        usual, latest = self._usual("inter-token", window), gaps.quantile(0.5) or 0
        if not usual or latest < FACTOR * usual:
            return None
        seconds = min(window.seconds, self._undisturbed_for)
        return _SlowSpell("inter-token", window.began, usual, latest, seconds=seconds)

    def _take(self, tally: events.Tally) -> None:
        last, is_open_loop = self._last, tally.rate is not None
        if not tally.users:
            self._last_gaps.merge(tally.inter_token)
            return
        self._last_gaps = Histogram()
        if last is None or not self._is_usable(last, tally):
            self._undisturbed_for = 0.0
            return
        self._undisturbed_for += tally.at - last.at
        if self._window is None or self._window.is_open_loop != is_open_loop:
            self._window = _Window(last.at, is_open_loop, last.in_flight)
        window, seconds = self._window, tally.at - last.at
        window.seconds += seconds
        window.requests += sum(count.requests for count in tally.counts if count.outcome == "ok")
        window.in_flight_seconds += tally.in_flight * seconds
        loads = [*window.loads, *(one.rate or one.users for one in (last, tally))]
        window.loads = [min(loads), max(loads)]
        window.first_token.merge(tally.first_token)
        window.inter_token.merge(tally.inter_token)
        if window.seconds >= _WINDOW_SECONDS and window.requests >= _WINDOW_REQUESTS:
            self._window = None
            is_draining = is_open_loop and tally.in_flight < window.in_flight_before
            self._judge(window, is_draining)

    def _is_usable(self, last: events.Tally, tally: events.Tally) -> bool:
        # With more in flight than users, those of a burst have yet to finish.
        is_loaded = last.users > 0 and last.in_flight <= tally.users
        is_testers = is_saturated(tally) or is_late(tally) or tally.effort.lost_seconds > 0
        has_fault = self.history.faults.at(tally.at) or self.history.is_disturbed(last.at)
        return is_loaded and not is_testers and not has_fault

    def _judge(self, window: _Window, is_draining: bool) -> None:
        figures = self._figures(window)
        usual = {name: self._usual(name, window) for name in figures}
        self._has_compared |= any(usual.values())
        slow = {name: was for name, was in usual.items() if was and figures[name] >= FACTOR * was}
        # A queue forms without any slowdown, and a reader that we stall keeps its user waiting.
        if "request" not in slow:
            slow.pop("first-token", None)
        elif self._has_socket_faults or window.first_token.samples:
            del slow["request"]
        if not slow:
            if any(usual.values()):
                self._spell = None
            for name, seconds in figures.items():
                self._readings[name].append(_Reading(window.is_open_loop, window.loads[0], seconds))
        elif not is_draining:
            if self._spell is None:
                figure = next(iter(slow))
                self._spell = _SlowSpell(figure, window.began, slow[figure])
            self._spell.latest = figures.get(self._spell.figure, self._spell.latest)
            self._spell.windows += 1
            self._spell.seconds += window.seconds
            self._report(self._spell)

    def _figures(self, window: _Window) -> dict[str, float]:
        figures = {}
        if (gap := window.inter_token.quantile(0.5) or 0) >= _SHORTEST_GAP:
            figures["inter-token"] = gap
        # In an open loop these grow without end once arrivals are a little too many.
        if not window.is_open_loop:
            if first_token := window.first_token.quantile(0.5):
                figures["first-token"] = first_token
            figures["request"] = window.in_flight_seconds / window.requests
        return figures

    def _usual(self, figure: str, window: _Window) -> float | None:
        """From the latest windows with the nearest load. Twice the users may wait twice as long."""
        load = window.loads[-1]
        alike = [
            reading
            for reading in reversed(self._readings[figure])
            if reading.is_open_loop == window.is_open_loop
            and (reading.load >= load or not window.is_open_loop)
        ]
        nearest = sorted(alike, key=lambda reading: abs(log(reading.load / load)))
        times = [r.seconds * max(1, load / r.load) for r in nearest[:_COMPARED_WINDOWS]]
        return median(times) if len(times) >= _FEWEST_WINDOWS else None

    def _report(self, spell: _SlowSpell, is_last: bool = False) -> None:
        if not spell.is_certain:
            return
        is_error = is_last or spell.seconds >= _ERROR_AFTER
        known = self.findings.get(signature_of(SLOWDOWN.name, [spell.figure]))
        if known and known.severity == "error" and known.first_at != spell.began:
            return
        summary = (
            f"{spell.words()}, which neither the load nor a fault explains. "
            f"It stayed high for {format_duration(spell.seconds)}"
            f"{', until the end of the run' * is_last}."
        )
        severity: Severity = "error" if is_error else "warning"
        finding = self.report_finding(
            SLOWDOWN, detail=spell.figure, severity=severity, count=int(not known)
        )
        finding.summary, finding.first_at = summary, spell.began
        self._allow_for_other_users()

    def _conclude(self) -> None:
        if self._spell:
            self._report(self._spell, is_last=True)
        self._allow_for_other_users()

    def _allow_for_other_users(self) -> None:
        for finding in self.findings.values() if self._is_shared else ():
            finding.severity, finding.allowance = "warning", _SHARED
