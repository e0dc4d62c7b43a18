"""The sum of a run's tallies."""

from collections import Counter

from chaos.events import Outcome, Tally
from chaos.util.histogram import Histogram


class RequestTotals:
    def __init__(self) -> None:
        self.count = self.chunks = self.undelivered = self.retries = self.longest_sequence = 0
        # The load that absent workers did not send, as seconds of the whole load.
        self.unsent_seconds = 0.0
        self.by_workload: Counter[tuple[str, Outcome]] = Counter()
        self.symptoms: Counter[tuple[Outcome, str]] = Counter()
        self.exercised: Counter[str] = Counter()
        self.cases: Counter[str] = Counter()
        self.first_token, self.inter_token = Histogram(), Histogram()

    @property
    def excuses(self) -> dict[str, int]:
        counts = self.symptoms.most_common()
        return {name: count for (outcome, name), count in counts if outcome == "excused" and count}

    def sent_by(self, workload: str) -> int:
        return sum(n for (name, _), n in self.by_workload.items() if name == workload)

    def add(self, tally: Tally) -> None:
        for count in tally.counts:
            self.count += count.requests
            self.by_workload[count.workload, count.outcome] += count.requests
            # The names of failures are unbounded, and the findings hold them.
            if count.outcome != "failed" or count.symptom == "outage":
                self.symptoms[count.outcome, count.symptom] += count.requests
        # Counter.update takes twice as long.
        for name, times in tally.exercised.items():
            self.exercised[name] += times
        for name, times in tally.cases.items():
            self.cases[name] += times
        self.chunks += tally.chunks
        self.longest_sequence = max(self.longest_sequence, tally.longest_sequence)
        self.undelivered += tally.undelivered
        self.retries += tally.retries
        self.unsent_seconds += tally.effort.lost_seconds
        self.first_token.merge(tally.first_token)
        self.inter_token.merge(tally.inter_token)
