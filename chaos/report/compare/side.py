"""A run cut into blocks of time, from which its figures get their uncertainty."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from msgspec.structs import asdict

from chaos import events
from chaos.checks.regressions import lost_workloads
from chaos.core.calibration import Calibration
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.reevaluate import StoredRun, reevaluate
from chaos.evaluate.verdict import Verdict
from chaos.util.histogram import FINE_BOUNDS, Histogram

# What is counted, and of what.
TotalKey = tuple[str, str | float]
RunningTotals = dict[TotalKey, float]
REQUESTS: TotalKey = ("total", "requests")
LATENCIES = ("first_token", "inter_token")
_MAX_READINGS, _BLOCKS = 64, 12


class _Sampler:
    """Reads the running totals now and then. When the readings are full, every other one goes."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._readings: list[RunningTotals] = []
        self._tallies, self._stride = 0, 1
        self._begun: Counter[str] = Counter()
        self._calm: dict[str, float] = defaultdict(float)
        self.calm_latencies = {name: Histogram() for name in LATENCIES}
        self._tallied_at: dict[int, float] = {}

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.Tally):
            self._note_if_calm(event)
            self._tallies += 1
            if self._tallies % (self._stride * len(self._evaluator.replicas)) == 0:
                self._readings.append(self._read(self._evaluator.verdict()))
            if len(self._readings) == _MAX_READINGS:
                self._readings, self._stride = self._readings[1::2], 2 * self._stride
        elif isinstance(event, events.FaultFired):
            self._begun[event.fault] += 1
        elif isinstance(event, events.RunResumed):
            self._tallied_at.pop(event.replica, None)

    def readings(self, verdict: Verdict) -> list[RunningTotals]:
        return [{}, *self._readings, self._read(verdict)]

    def _note_if_calm(self, tally: events.Tally) -> None:
        """Speed is compared where no fault or outage slowed the server, as the gate has it."""
        replica, history = tally.replica, self._evaluator.replica(tally.replica).history
        since, self._tallied_at[replica] = self._tallied_at.get(replica), tally.at
        if since and history.load and since >= history.load.at and not history.is_disturbed(since):
            amounts = asdict(tally.output) | {"seconds": tally.at - since, "chunks": tally.chunks}
            for name, amount in amounts.items():
                self._calm[name] += amount
            for name, histogram in self.calm_latencies.items():
                histogram.merge(getattr(tally, name))

    def _read(self, verdict: Verdict) -> RunningTotals:
        totals, histories = verdict.totals, self._evaluator.histories
        counts: RunningTotals = {
            REQUESTS: verdict.strength.requests,
            ("total", "failed"): totals.failed,
            ("total", "deaths"): totals.unplanned_deaths,
            ("total", "cancelled"): sum(one.unplanned_cancellations for one in histories),
            **{("calm", name): amount for name, amount in self._calm.items()},
            **{("fired", fault): count for fault, count in verdict.faults.items()},
            **{("begun", fault): count for fault, count in self._begun.items()},
        }

        def add(key: TotalKey, amount: float) -> None:
            counts[key] = counts.get(key, 0) + amount

        for finding in verdict.findings:
            add(("finding", finding.signature), finding.count)
        for row in verdict.recovery:
            times = row.seconds_to_token
            add(("recoveries", row.fault), times.count)
            add(("recovery seconds", row.fault), times.count * (times.mean or 0))
        for name, histogram in self.calm_latencies.items():
            counts[name, "seconds"], samples = histogram.seconds, histogram.samples
            counts[name, "samples"] = samples
            # By bound, the samples above it.
            for bound, within in zip(FINE_BOUNDS, histogram.at_most(FINE_BOUNDS), strict=True):
                counts[name, bound] = samples - within
        return counts


@dataclass
class Side:
    """One of the two runs."""

    name: str
    verdict: Verdict
    started: events.RunStarted
    readings: list[RunningTotals]
    calm_latencies: dict[str, Histogram]
    # Those that did not do their job on some replica, each with the words for that.
    lost_workloads: dict[str, str]
    # Of the servers that answered recall probes.
    calibrations: list[Calibration]
    # Of each replica.
    trials: list[dict[str, events.FeatureTrial]]

    def rises(self, key: TotalKey) -> list[float]:
        return [b.get(key, 0) - a.get(key, 0) for a, b in pairwise(self.readings)]

    def blocks(self, amount: TotalKey, exposure: TotalKey) -> list[tuple[float, float]]:
        """The sums of both in a dozen blocks at most. Time without either is left out."""
        fine = list(filter(any, zip(self.rises(amount), self.rises(exposure), strict=True)))
        count = min(_BLOCKS, len(fine))
        cuts = [len(fine) * index // count for index in range(count + 1)] if fine else []
        parts = (fine[start:end] for start, end in pairwise(cuts))
        return [(sum(a for a, _ in part), sum(e for _, e in part)) for part in parts]


def read_side(name: str, run: StoredRun, plugins: Sequence[str]) -> Side:
    evaluator = Evaluator()
    sampler = _Sampler(evaluator)
    verdict, _ = reevaluate(run, evaluator, sampler.observe, plugins)
    histories = evaluator.histories
    lost = {name: how for one in histories for name, how in lost_workloads(one).items()}
    probed = [one.calibration for one in histories if one.calibration and one.calibration.probes]
    started, readings = histories[0].started, sampler.readings(verdict)
    trials = [one.load.trials for one in histories if one.load]
    return Side(name, verdict, started, readings, sampler.calm_latencies, lost, probed, trials)
