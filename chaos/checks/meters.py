"""Running figures that only the exporter shows. They are folded here, so a journal gives them."""

from collections import Counter, defaultdict, deque

from chaos import events
from chaos.checks.history import History
from chaos.checks.outages import Outage
from chaos.histogram import Histogram

# Stands in for a fault's name, for a recovery from an outage that no fault caused.
UNPLANNED = "unplanned"
# Half a minute of them, so that a scrape is unlikely to miss a peak.
_RECENT_TALLIES = 15


class Meters:
    def __init__(self, history: History) -> None:
        self._history = history
        self.violations: Counter[str] = Counter()
        # The keys say whether a fault was the cause.
        self.outages: Counter[tuple[str, bool]] = Counter()
        self.false_health: Counter[bool] = Counter()
        self.recovery: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.resources: events.ResourceSample | None = None
        self.recent_tallies: deque[events.Tally] = deque(maxlen=_RECENT_TALLIES)
        self._ended_faults: defaultdict[str, float] = defaultdict(float)

    def observe(self, event: events.Event, settled: Outage | None) -> None:
        history = self._history
        if settled and settled.kind:
            self.outages[settled.kind, settled.injected_by is not None] += 1
        match event:
            case events.Tally():
                self.recent_tallies.append(event)
                for trouble in event.troubles:
                    self.violations[trouble.check] += trouble.count
            case events.ResourceSample():
                self.resources = event
            case events.Resumed():
                self.recovery[event.fault].add(event.after)
            case events.ServerUp() if history.outages and history.outages[-1].ended == event.at:
                outage = history.outages[-1]
                fault = outage.injected_by
                name, since = (fault.fault, fault.at) if fault else (UNPLANNED, outage.began)
                self.recovery[name].add(event.at - since)
            case events.HealthyWhileSilent():
                self.false_health[True] += 1
            case events.Aftermath(health_says_ok=True) if lost := history.outage:
                self.false_health[lost.injected_by is not None] += 1
            case events.FaultEnded():
                for window in history.fault_windows:
                    if window.fired.number == event.number and window.ended == event.at:
                        self._ended_faults[event.fault] += max(0.0, event.at - window.fired.at)

    def fault_seconds(self, name: str) -> float:
        """Of those that have ended. One that is active shows as such."""
        return self._ended_faults.get(name, 0.0)
