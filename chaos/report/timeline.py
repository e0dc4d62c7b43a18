"""A run's course in bounded room: when the buckets are full, neighbours merge."""

from collections.abc import Iterable

from chaos import events
from chaos.evaluate.evaluator import Evaluator
from chaos.report.marks import Marks
from chaos.triage import Incident, RootCause
from chaos.util.histogram import Histogram

MAX_BUCKETS = 5000
_MAX_CAUSES = 1000
# The first tally covers an unknown time, and the last may cover next to none.
_USUAL_TALLY, _SHORTEST_BUCKET = 2.0, 1.0


class TimeBucket:
    def __init__(self) -> None:
        self.ended = self.seconds = 0.0
        self.chunks = 0
        self.requests = dict.fromkeys(events.OUTCOMES, 0)
        self.first_token, self.inter_token = Histogram(), Histogram()
        # The highest, by name.
        self.memory: dict[str, int] = {}

    def absorb(self, later: "TimeBucket") -> "TimeBucket":
        self.ended = max(self.ended, later.ended)
        self.seconds += later.seconds
        self.chunks += later.chunks
        for outcome, count in later.requests.items():
            self.requests[outcome] += count
        self.first_token.merge(later.first_token)
        self.inter_token.merge(later.inter_token)
        for name, used in later.memory.items():
            self.note_memory(name, used)
        return self

    def note_memory(self, name: str, used: int | None) -> None:
        if used and used > self.memory.get(name, 0):
            self.memory[name] = used


class Timeline:
    def __init__(self, evaluator: Evaluator, max_buckets: int | None = None) -> None:
        """The evaluator must see each event first."""
        self.marks = Marks()
        # By signature, the first of each.
        self.causes: dict[str, RootCause] = {}
        # When the load first began.
        self.began: float | None = None
        self._evaluator, self._max_buckets = evaluator, max_buckets or MAX_BUCKETS
        self._buckets = [TimeBucket()]
        self._tallies_a_bucket = 1
        self._tallies: dict[int, int] = {}
        self._covered_until: float | None = None

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.ServerSample | events.ProbeSample):
            return
        if isinstance(event, events.Tally):
            self._add(event)
        elif isinstance(event, events.ResourceSample):
            self._add_memory(event)
        else:
            self.marks.observe(event)
            if isinstance(event, events.Logged | events.OutageSignal) and event.incident:
                self._note_cause(event.incident)
            elif isinstance(event, events.LoadStarted) and self.began is None:
                self.began = event.at
            elif isinstance(event, events.RunResumed):
                self._covered_until = None

    def since_start(self, at: float) -> float:
        return 0.0 if self.began is None else round(max(0.0, at - self.began), 1)

    def name_of(self, replica: int) -> str:
        return self._evaluator.replica(replica).history.started.name or f"replica {replica + 1}"

    def buckets(self) -> list[TimeBucket]:
        buckets = [bucket for bucket in self._buckets if bucket.ended]
        if len(buckets) > 1 and buckets[-1].seconds < _SHORTEST_BUCKET:
            buckets[-2:] = [TimeBucket().absorb(buckets[-2]).absorb(buckets[-1])]
        return buckets

    def _add(self, tally: events.Tally) -> None:
        if self.began is None:
            return
        # A bucket has as many tallies of one replica as of another, so its rates don't flicker.
        if self._tallies.get(tally.replica, 0) >= self._tallies_a_bucket:
            self._open_bucket()
        self._tallies[tally.replica] = self._tallies.get(tally.replica, 0) + 1
        bucket = self._buckets[-1]
        since = self._covered_until or tally.at - _USUAL_TALLY
        bucket.seconds += max(0.0, tally.at - since)
        bucket.ended = self._covered_until = max(tally.at, since)
        bucket.chunks += tally.chunks
        for count in tally.counts:
            bucket.requests[count.outcome] += count.requests
        bucket.first_token.merge(tally.first_token)
        bucket.inter_token.merge(tally.inter_token)

    def _open_bucket(self) -> None:
        buckets = self._buckets
        if len(buckets) == self._max_buckets:
            buckets[:] = map(TimeBucket.absorb, buckets[::2], buckets[1::2])
            self._tallies_a_bucket *= 2
        buckets.append(TimeBucket())
        self._tallies = {}

    def _add_memory(self, sample: events.ResourceSample) -> None:
        bucket, roles = self._buckets[-1], sample.used
        if len(self._evaluator.replicas) > 1:
            name = self.name_of(sample.replica)
            bucket.note_memory(name, _sum(used.memory for used in roles.values()))
        else:
            for role, used in roles.items():
                bucket.note_memory(role, used.memory)
        # Servers may share a GPU, so this is that of the one that holds most.
        bucket.note_memory("GPU", _sum(used.gpu_memory for used in roles.values()))

    def _note_cause(self, incident: Incident) -> None:
        if incident.root_cause and len(self.causes) < _MAX_CAUSES:
            self.causes.setdefault(incident.signature, incident.root_cause)


def _sum(figures: Iterable[int | None]) -> int:
    return sum(filter(None, figures))
