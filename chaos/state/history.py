"""What checks know of one server's run so far, folded once from its events."""

from collections import Counter, deque

from msgspec.structs import replace

from chaos import events
from chaos.core.calibration import Calibration
from chaos.events import Event, Outage, Outcome, Source
from chaos.probe.terms import MARK
from chaos.scenario import Scenario
from chaos.state.cache_pressure import CachePressure
from chaos.state.fault_windows import REMEMBERED, FaultWindows
from chaos.state.outages import Outages
from chaos.state.request_totals import RequestTotals
from chaos.state.sources import Sources
from chaos.triage import Incident


def is_injected(incident: Incident) -> bool:
    """Whether the probe raised it, or cancelled the task."""
    return incident.root_cause is not None and MARK in incident.root_cause.message


class History:
    def __init__(self) -> None:
        self.now = self.load_seconds = 0.0
        # Blank until the run's first event, so that no reader needs to ask.
        self.started = events.RunStarted(0, "", "", Scenario(), "", [], strict=False)
        self.has_started = False
        self.load: events.LoadStarted | None = None
        self.ended: events.RunEnded | None = None
        # Time in which the tester did not run, and how often the run was resumed.
        self.gap_seconds, self.resumes = 0.0, 0
        # The number of the server's lifetime, which is 1 from its first token to its first outage.
        self.lifetime = 0
        self.skipped: list[events.Skipped] = []
        self.slow_starts: deque[events.ServerStall] = deque(maxlen=REMEMBERED)
        self.sources = Sources()
        self.requests = RequestTotals()
        self.cache = CachePressure()
        self.faults = FaultWindows()
        self.faults_fired: Counter[str] = Counter()
        self.outages = Outages(self.faults, self.sources)
        self.cancelled_errors: Counter[str] = Counter()
        self._cancellations_seen: Counter[tuple[Source, str]] = Counter()
        self.worker_changes: Counter[str] = Counter()
        # In a fleet: a router's replicas, a replica's router, and how many requests it got.
        self.replicas: list[History] = []
        self.router: History | None = None
        self.routed = 0

    @property
    def number(self) -> int:
        return self.started.replica

    @property
    def label(self) -> str:
        return self.started.label

    @property
    def role(self) -> str | None:
        return self.started.role

    @property
    def has_spare(self) -> bool:
        """Whether another replica of its fleet can do its work."""
        others = self.router.replicas if self.router else ()
        return any(other is not self and other.role == self.role for other in others)

    @property
    def own_open_faults(self) -> list[events.FaultFired]:
        """Without those that it knows of from other parts of its fleet."""
        return [fault for fault in self.faults.open if fault.replica == self.number]

    @property
    def served(self) -> int:
        """The requests that this server has had."""
        return self.routed if self.router else self.total()

    @property
    def scenario(self) -> Scenario:
        return self.started.scenario

    @property
    def workloads(self) -> list[str]:
        return self.load.workloads if self.load else []

    @property
    def calibration(self) -> Calibration | None:
        return self.load.calibration if self.load else None

    @property
    def planned_faults(self) -> list[str]:
        return self.load.faults if self.load else []

    @property
    def outage(self) -> Outage | None:
        """The outage that is going on."""
        return self.outages.current

    @property
    def up_since(self) -> float | None:
        return self.outages.up_since

    @property
    def is_serving(self) -> bool:
        return self.outages.up_since is not None and self.outages.current is None

    @property
    def watched_seconds(self) -> float:
        """Since the load began, but for the gaps."""
        return self.now - self.load.at - self.gap_seconds if self.load else 0.0

    @property
    def unplanned_cancellations(self) -> int:
        return self.cancelled_errors.total() - self.cancelled_errors["injected"]

    def is_disturbed(self, since: float) -> bool:
        """Whether an outage, a cache fill or a fault that kills or slows shows in times `since`."""
        slowing = (w for w in self.faults.windows if w.fired.lethal or "stall" in w.fired.excuses)
        ends = [*(outage.ended for outage in self.outages), *(window.ended for window in slowing)]
        if any(replica.is_disturbed(since) for replica in self.replicas):
            return True
        # A request reports its times when it ends, which may be well after the fault.
        over_by = since - self.scenario.timeouts.stall
        return self.cache.was_filling(over_by) or any(end is None or end >= over_by for end in ends)

    def jobs_done(self, workload: str) -> int:
        """How often it did what it is for."""
        done = self.requests.exercised[workload]
        if self.load and workload == self.load.cache_workload:
            return max(done, self.cache.fills) if self.cache.was_reached else 0
        return done

    def total(self, outcome: Outcome | None = None) -> int:
        if outcome is None:
            return self.requests.count
        return sum(n for (_, had), n in self.requests.by_workload.items() if had == outcome)

    def observe(self, event: Event) -> list[Event]:
        """Returns this event, and then the outage events that follow from it."""
        self.now = max(self.now, event.at)
        match event:
            case events.Tally():
                self.requests.add(event)
                for name, times in event.socket_faults.items():
                    self.faults_fired[name] += times
                self.load_seconds = max(self.load_seconds, event.load_seconds)
            case events.Routed():
                self.routed += event.requests
            case events.ProbeSample():
                self._add_escapes(event)
            case events.ServerSample():
                self.cache.take_sample(event, self.lifetime, self.faults)
            case events.ResourceSample():
                pass
            case _:
                # First, since an outage is classified by what was known when it ended.
                derived = [replace(e, replica=event.replica) for e in self.outages.observe(event)]
                self._observe_rare(event)
                self.cache.observe(event)
                return [event, *derived]
        return [event]

    def cancellation_kind(self, logged: events.Logged) -> str:
        if logged.incident.kind == "cancel_scope":
            return "cancel_scope"
        return "injected" if is_injected(logged.incident) else self._unmarked_kind(logged.at)

    def _observe_rare(self, event: Event) -> None:
        match event:
            case events.ServerStall(is_slow_start=True):
                self.slow_starts.append(event)
            case events.RunStarted():
                self.started, self.has_started = event, True
            case events.ServerUp():
                self.lifetime += 1
            case events.LoadStarted():
                self.load = replace(event, at=self.load.at) if self.load else event
            case events.Skipped():
                others = [s for s in self.skipped if (s.kind, s.name) != (event.kind, event.name)]
                self.skipped = [*others, event]
            case events.SourceStatus() | events.LogChecked():
                self.sources.observe(event)
            case events.Logged() if event.incident.kind in ("cancelled_error", "cancel_scope"):
                self._add_cancellations("log", self.cancellation_kind(event), event.count)
            case events.WorkerChanged():
                self.worker_changes[event.state] += 1
            case events.FaultFired():
                self.faults.begin(event)
            case events.FaultEnded():
                self.faults.end(event)
                self.faults_fired[event.fault] += event.state == "over"
            case events.RunResumed():
                # Counts stay. Whatever was known of the server's state is out of date.
                self.faults.end_all(event.gap_since)
                self.sources.status.clear()
                self.ended, self.load_seconds = None, event.load_seconds
                self.resumes += 1
                self.gap_seconds += event.at - event.gap_since if self.load else 0.0
            case events.RunEnded():
                self.ended, self.load_seconds = event, event.load_seconds

    def _add_cancellations(self, source: Source, kind: str, count: int) -> None:
        """uvicorn logs each that escapes a request, so the larger count includes the smaller."""
        seen, kinds = self._cancellations_seen, self.cancelled_errors
        seen[source, kind] += count
        kinds[kind] = max(kinds[kind], seen[source, kind])

    def _unmarked_kind(self, at: float) -> str:
        fault = self.faults.at(at)
        return "injected" if fault and "cut" in fault.excuses else "unplanned"

    def _add_escapes(self, sample: events.ProbeSample) -> None:
        self._add_cancellations("probe", "injected", sample.injected)
        if not self.outages.at(sample.at):  # A server that goes down cancels its tasks.
            self._add_cancellations("probe", self._unmarked_kind(sample.at), sample.unplanned)
