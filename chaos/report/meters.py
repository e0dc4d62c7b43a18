"""Running figures of one server that only the exporter shows."""

from collections import Counter, defaultdict, deque

from chaos import events
from chaos.util.histogram import Histogram

# Stands in for a fault's name, for a recovery from an outage that no fault caused.
UNPLANNED = "unplanned"
# Half a minute of them, so that a scrape is unlikely to miss a peak.
_RECENT_TALLIES = 15


class Meters:
    def __init__(self) -> None:
        self.violations: Counter[str] = Counter()
        # The keys say whether a fault was the cause.
        self.outages: Counter[tuple[str | None, bool]] = Counter()
        self.false_health: Counter[bool] = Counter()
        self.recovery: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.resources: events.ResourceSample | None = None
        self.probed: events.ProbeSample | None = None
        self.recent_tallies: deque[events.Tally] = deque(maxlen=_RECENT_TALLIES)
        self.load_cpu_seconds = 0.0
        # Of those that have ended. One that is active shows as such.
        self.fault_seconds: defaultdict[str, float] = defaultdict(float)
        self._fired_at: dict[int, float] = {}
        self._outage: events.Outage | None = None

    def observe(self, event: events.Event) -> None:
        match event:
            case events.Tally():
                self.recent_tallies.append(event)
                self.load_cpu_seconds += event.effort.cpu_seconds
                for trouble in event.troubles:
                    self.violations[trouble.check] += trouble.count
            case events.ResourceSample():
                self.resources = event
            case events.ProbeSample():
                self.probed = event
            case events.Resumed():
                self.recovery[event.fault].add(event.after)
            case events.OutageStarted():
                self._outage = event.outage
            case events.OutageClassified(outage=outage):
                self.outages[outage.kind, outage.injected_by is not None] += 1
            case events.OutageEnded(outage=outage):
                self._outage, fault = None, outage.injected_by
                if event.recovered:
                    name, since = (fault.fault, fault.at) if fault else (UNPLANNED, outage.began)
                    self.recovery[name].add(event.at - since)
            case events.HealthyWhileSilent():
                self.false_health[True] += 1
            case events.Aftermath(health_says_ok=True) if self._outage:
                self.false_health[self._outage.injected_by is not None] += 1
            case events.FaultFired():
                self._fired_at[event.number] = event.at
            case events.FaultEnded():
                lasted = event.at - self._fired_at.pop(event.number, event.at)
                self.fault_seconds[event.fault] += max(0.0, lasted)


# By replica.
RunMeters = defaultdict[int, Meters]
