"""The state of a run that several checks need, folded once."""

from collections import Counter, deque
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from chaos import events
from chaos.checks.cancellations import Cancellations, is_injected
from chaos.checks.outages import Outage
from chaos.events import Outcome, Source
from chaos.histogram import Histogram
from chaos.scenario import Scenario

# Enough to cover every request that is still unsettled.
_REMEMBERED = 32
# What a fault sets off may show a moment after the fault is over.
AFTERGLOW = 3.0
# vLLM compiles some kernels on first use. A server is warm once it has passed any one of these.
WARM_REQUESTS, _WARM_SECONDS, _WARM_TOKENS = 100, 120.0, 50_000


@dataclass
class FaultWindow:
    fired: events.FaultFired
    ended: float | None = None
    missed: bool = False

    def covers(self, at: float, since: float = 0.0) -> bool:
        if self.ended is not None and (since > self.ended or at > self.ended + AFTERGLOW):
            return False
        return self.fired.at <= at


class History:
    def __init__(self) -> None:
        self.now = 0.0
        self.started: events.RunStarted | None = None
        self.load: events.LoadStarted | None = None
        self.ended: events.RunEnded | None = None
        self.listening = False
        self.up_since: float | None = None
        self.sight: dict[Source, events.Sight] = {}
        self.ever_seen: set[Source] = set()
        self.log_checked: events.LogChecked | None = None
        self.skipped: list[events.Skipped] = []
        self.sample: events.ServerSample | None = None
        self.outages: deque[Outage] = deque(maxlen=_REMEMBERED)
        self.fault_windows: deque[FaultWindow] = deque(maxlen=_REMEMBERED)
        self.slow_starts: deque[events.Silence] = deque(maxlen=_REMEMBERED)
        self._faults_over_at = -inf
        self._total = 0
        self.requests: Counter[tuple[str, Outcome]] = Counter()
        self.symptoms: Counter[tuple[Outcome, str]] = Counter()
        self.exercised: Counter[str] = Counter()
        self.faults_fired: Counter[str] = Counter()
        self.deaths: Counter[tuple[str, bool]] = Counter()
        self._cancellations = Cancellations()
        self.cancelled_errors = self._cancellations.by_kind
        self.probe_sample: events.ProbeSample | None = None
        self.chunks = self.undelivered = self.retries = 0
        self._served_in_lifetime, self._warm_at = 0, inf
        self.load_seconds = self.load_cpu_seconds = 0.0
        # Time in which no conductor ran, and how often one took over.
        self.gap_seconds, self.resumes = 0.0, 0
        # The number of the newest fault, and the schedule's place after the last that ended.
        self.last_fault = self.next_place = 0
        # The first bundle of each signature.
        self.bundles: dict[str, str] = {}
        self.fatal_edges: tuple[str, ...] = ()
        self.last_tally: events.Tally | None = None
        self.first_token, self.inter_token = Histogram(), Histogram()

    @property
    def scenario(self) -> Scenario:
        return self.started.scenario if self.started else Scenario()

    @property
    def outage(self) -> Outage | None:
        """The outage that is going on."""
        return self.outages[-1] if self.outages and self.outages[-1].ended is None else None

    @property
    def is_serving(self) -> bool:
        return self.up_since is not None and self.outage is None

    @property
    def open_faults(self) -> list[events.FaultFired]:
        return [window.fired for window in self.fault_windows if window.ended is None]

    @property
    def watched_seconds(self) -> float:
        """Since the load began, but for the gaps."""
        return self.now - self.load.at - self.gap_seconds if self.load else 0.0

    @property
    def sees_cancellations(self) -> bool:
        return bool(self.ever_seen & {"log", "probe"})

    @property
    def sees_deaths(self) -> bool:
        """Requests alone do not show one: a gateway may hold or retry them through a restart."""
        return bool(self.ever_seen & {"log", "process", "metrics", "probe"})

    @property
    def excuses(self) -> dict[str, int]:
        counts = self.symptoms.most_common()
        return {name: count for (outcome, name), count in counts if outcome == "excused" and count}

    def is_warming_up(self, at: float) -> bool:
        began = max(self.up_since or 0, self.load.at) if self.load else inf
        return at < min(self._warm_at, began + _WARM_SECONDS)

    def sees(self, source: Source) -> bool:
        if source == "log" and self.log_checked and not self.log_checked.is_servers:
            return False
        return source in self.sight and self.sight[source].seeing

    def total(self, outcome: Outcome | None = None) -> int:
        if outcome is None:
            return self._total
        return sum(n for (_, had), n in self.requests.items() if had == outcome)

    def sent_by(self, workload: str) -> int:
        return sum(n for (name, _), n in self.requests.items() if name == workload)

    def fault_at(self, at: float, since: float = 0.0) -> events.FaultFired | None:
        """The newest fault whose effects could show at that time, in something begun `since`."""
        if at > self._faults_over_at:
            return None
        return next((w.fired for w in reversed(self.fault_windows) if w.covers(at, since)), None)

    def excuses_at(self, at: float) -> set[events.Harm]:
        """Of every fault whose effects could show then, since one may follow on another's heels."""
        return {harm for w in self.fault_windows if w.covers(at) for harm in w.fired.excuses}

    def outage_at(self, at: float, lead: float = AFTERGLOW) -> Outage | None:
        """A server falls before the first sign of it: `lead` says by how long."""
        for outage in reversed(self.outages):
            if outage.began - lead <= at and (outage.ended is None or at <= outage.ended):
                return outage
        return None

    def is_news(self, sign: events.DownSign) -> bool:
        if not self.listening:
            return False
        if outage := self.outage:
            return outage.kind is None and sign.kind not in outage.signs
        return sign.at > (self.up_since or 0)

    def observe(self, event: events.Event) -> Outage | None:
        """Returns the outage whose kind this event settles, if any."""
        self.now = max(self.now, event.at)
        match event:
            case events.ServerSample():
                self.sample = event
                if (event.generated_tokens or 0) >= _WARM_TOKENS:
                    self._warm_at = min(self._warm_at, event.at)
            case events.Tally():
                self._add(event)
            case events.Silence(is_slow_start=True):
                self.slow_starts.append(event)
            case events.RunStarted():
                self.started = event
            case events.Listening():
                self.listening = True
            case events.LoadStarted():
                self.load = replace(event, at=self.load.at) if self.load else event
            case events.RunResumed():
                return self._resume(event)
            case events.Skipped():
                others = [s for s in self.skipped if (s.kind, s.name) != (event.kind, event.name)]
                self.skipped = [*others, event]
                if (event.kind, event.name) == ("check", "logged-errors"):
                    self.ever_seen.discard("log")  # How format 1 says that the log stayed empty.
            case events.Sight():
                self.sight[event.source] = event
                if self.sees(event.source):
                    self.ever_seen.add(event.source)
            case events.LogChecked():
                self.log_checked = event
                if event.is_servers:
                    self.ever_seen.add("log")
            case events.Logged() if event.incident.kind in ("cancelled_error", "cancel_scope"):
                self._cancellations.add("log", self.cancellation_kind(event), event.count)
            case events.ProbeSample():
                self._add_escapes(event)
            case events.BundleSaved():
                self.bundles.setdefault(event.signature, event.path)
            case events.FatalInput():
                self.fatal_edges += (event.edge,)
            case events.FaultFired():
                self.fault_windows.append(FaultWindow(event))
                self.last_fault = event.number
                self._faults_over_at = inf
            case events.FaultEnded():
                self._close_window(event)
            case events.DownSign() if self.is_news(event):
                self._add_sign(event)
            case events.Aftermath() if outage := self.outage:
                outage.aftermath = event
                outage.kind = outage.kind_from_signs()
                return self._count(outage) if outage.kind else None
            case events.RecoveryFailed(died_serving=True):
                self.deaths["unknown", False] += 1
            case events.ServerUp():
                self.up_since = event.at
                if not event.same_process:
                    self._served_in_lifetime, self._warm_at = 0, inf
                return self._end_outage(event.at, event.same_process)
            case events.RunEnded():
                self.ended, self.load_seconds = event, event.load_seconds
                return self._end_outage(None, None)
        return None

    def cancellation_kind(self, logged: events.Logged) -> str:
        if logged.incident.kind == "cancel_scope":
            return "cancel_scope"
        return "injected" if is_injected(logged.incident) else self._unmarked_kind(logged.at)

    def _unmarked_kind(self, at: float) -> str:
        fault = self.fault_at(at)
        return "injected" if fault and "cut" in fault.excuses else "unplanned"

    def _add_escapes(self, sample: events.ProbeSample) -> None:
        self.probe_sample = sample
        self._cancellations.add("probe", "injected", sample.injected)
        if not self.outage_at(sample.at):  # A server that goes down cancels its tasks.
            self._cancellations.add("probe", self._unmarked_kind(sample.at), sample.unplanned)

    def _add(self, tally: events.Tally) -> None:
        for count in tally.counts:
            self._total += count.requests
            self._served_in_lifetime += count.requests * (count.outcome == "ok")
            self.requests[count.workload, count.outcome] += count.requests
            # The names of failures are unbounded, and the findings hold them.
            if count.outcome != "failed" or count.symptom == "outage":
                self.symptoms[count.outcome, count.symptom] += count.requests
        # Counter.update takes twice as long.
        for name, times in tally.exercised.items():
            self.exercised[name] += times
        for name, times in tally.socket_faults.items():
            self.faults_fired[name] += times
        self.chunks += tally.chunks
        self.undelivered += tally.undelivered
        self.retries += tally.retries
        if self._served_in_lifetime >= WARM_REQUESTS:
            self._warm_at = min(self._warm_at, tally.at)
        self.first_token.merge(tally.first_token)
        self.inter_token.merge(tally.inter_token)
        self.load_seconds = max(self.load_seconds, tally.load_seconds)
        self.load_cpu_seconds += tally.effort.cpu_seconds
        self.last_tally = tally

    def _close_window(self, event: events.FaultEnded) -> None:
        self.faults_fired[event.fault] += event.took_effect
        for window in self.fault_windows:
            if window.fired.number == event.number:
                window.ended, window.missed = event.at, not event.took_effect
                if window.fired.place is not None:
                    self.next_place = max(self.next_place, window.fired.place + 1)
        if not self.open_faults:
            self._faults_over_at = self.now + AFTERGLOW

    def _resume(self, event: events.RunResumed) -> Outage | None:
        """Counts stay. Whatever was known of the server's state is out of date."""
        settled = self._end_outage(event.gap_since, None)
        for window in self.fault_windows:
            window.ended = window.ended or event.gap_since
        self.outages.clear()
        self.sight.clear()
        self.listening, self.up_since, self.ended, self.sample = False, None, None, None
        self.resumes, self.load_seconds = self.resumes + 1, event.load_seconds
        self.gap_seconds += event.at - event.gap_since if self.load else 0.0
        self._faults_over_at = event.gap_since + AFTERGLOW
        return settled

    def _add_sign(self, sign: events.DownSign) -> None:
        outage = self.outage
        if outage is None:
            outage = Outage(sign.at, on_first_request=self.up_since is None)
            self.outages.append(outage)
        outage.signs[sign.kind] = sign
        outage.began = min(outage.began, sign.at)
        outage.injected_by = self._killer(outage.began)
        nearby = self.fault_at(outage.began)
        outage.during = nearby.fault if nearby and not nearby.lethal else None

    def _killer(self, began: float) -> events.FaultFired | None:
        """A lethal fault accounts for the end of the lifetime that it struck, and of no other."""
        for window in self.fault_windows:
            fault = window.fired
            struck = fault.lethal and not window.missed and window.covers(began)
            if struck and (self.up_since or 0) <= fault.at:
                return fault
        return None

    def _end_outage(self, at: float | None, same_process: bool | None) -> Outage | None:
        outage = self.outage
        if outage is None:
            return None
        outage.ended = at
        if outage.kind:
            return None
        outage.kind = outage.kind_from_signs() or outage.kind_in_hindsight(
            same_process, self.sees("process"), self.sees("log")
        )
        return self._count(outage)

    def _count(self, outage: Outage) -> Outage:
        if outage.kind == "death":
            cause = outage.cause
            label = (cause.known or "other") if cause else "unknown"
            self.deaths[label, outage.injected_by is not None] += 1
        return outage
