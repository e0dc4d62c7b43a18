"""Runs every check over the events, live or from a journal, and gives the verdict."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import methodcaller
from typing import TypeVar

from msgspec.structs import replace

from chaos.checks.answers import Answers
from chaos.checks.base import Check, Finding, worst_first
from chaos.checks.leaks import LeakCheck
from chaos.checks.regressions import Regressions, working_features
from chaos.checks.tester import TesterCrashes
from chaos.evaluate import recall
from chaos.evaluate.cache_use import cache_use_of, speculation_of
from chaos.evaluate.causes import group_by_cause
from chaos.evaluate.continuity import continuity_of
from chaos.evaluate.policy import apply_allowances, baseline_doubts
from chaos.evaluate.recovery_figures import RecoveryTable
from chaos.evaluate.strength import StrengthMeter
from chaos.evaluate.verdict import Result, Skip, Totals, Verdict
from chaos.events import (
    OUTCOMES,
    BundleSaved,
    Event,
    FaultEnded,
    FaultFired,
    OutageClassified,
    RunStarted,
    Simulator,
)
from chaos.state.fleet import as_a_partner_sees, as_the_router_sees
from chaos.state.history import History
from chaos.util.histogram import Histogram
from chaos.util.plugins import describe

T = TypeVar("T")
SomeCheck = TypeVar("SomeCheck", bound=Check)


class ReplicaEvaluator:
    def __init__(
        self, checks: Iterable[type[Check]], replicas: "Sequence[ReplicaEvaluator]"
    ) -> None:
        """`replicas` are those of all the run's servers, this one included."""
        self.history = History()
        self.replicas = replicas
        # The first bundle of each signature.
        self.bundles: dict[str, str] = {}
        self._crashes: dict[str, str] = {}
        self._checks: list[Check] = []
        self._recovery = RecoveryTable(self.history)
        self._strength = StrengthMeter(self.history)
        for kind in checks:
            try:
                self._checks.append(kind(self.history))
            except Exception as error:
                self._crashes[kind.name] = describe(error)
        self._observers = [c for c in self._checks if type(c).observe is not Check.observe]

    def observe(self, recorded: Event) -> list[Event]:
        """Returns the event, and then the outage events that follow from it."""
        told = self.history.observe(recorded)
        self._strength.tick()
        if self.history.role not in (None, "router"):
            self._tell_the_fleet(recorded)
        for event in told:
            self._recovery.observe(event)
            # As _ask_each, spelled out: a week has a million events.
            for check in self._observers:
                if check.name not in self._crashes:
                    try:
                        check.observe(event)
                    except Exception as error:
                        self._crashes[check.name] = describe(error)
            if isinstance(event, OutageClassified):
                self._ask_each(methodcaller("observe_outage", event.outage))
            elif isinstance(event, BundleSaved) and (
                event.has_another_cause or event.signature not in self.bundles
            ):
                self.bundles[event.signature] = event.path
        return told

    def _tell_the_fleet(self, event: Event) -> None:
        history, router = self.history, self.replicas[0]
        if isinstance(event, RunStarted):
            history.router = router.history
            router.history.replicas.append(history)
        elif isinstance(event, FaultFired | FaultEnded):
            router.observe(as_the_router_sees(event, history))
            seen = as_a_partner_sees(event)
            for partner in (one for one in router.history.replicas if one.role != history.role):
                if isinstance(seen, FaultFired):
                    partner.faults.begin(seen)
                else:
                    partner.faults.end(seen)

    def adopt(self, findings: Iterable[Finding]) -> None:
        """Findings whose check is not at hand. Waivers and the gate apply to them as to any."""
        holder = Check(self.history)
        holder.name, holder.findings = "adopted", {found.signature: found for found in findings}
        self._checks.append(holder)

    def check(self, kind: type[SomeCheck]) -> SomeCheck | None:
        return next((check for check in self._checks if isinstance(check, kind)), None)

    def count(self, signature: str) -> int:
        found = (check.findings.get(signature) for check in self._checks)
        return max((finding.count for finding in found if finding), default=0)

    def findings(self) -> list[Finding]:
        """The worst first."""
        reported = (finding for check in self._checks for finding in check.findings.values())
        findings = apply_allowances(reported, self.history, self.replicas)
        for finding in findings:
            finding.bundle = self.bundles.get(finding.signature)
        return worst_first(findings)

    def failing(self, findings: list[Finding]) -> list[Finding]:
        return [finding for finding in findings if finding.fails(self.history.started.strict)]

    def verdict(self) -> Verdict:
        # First, since a plugin's check may report from there.
        doubts = {c.name: own for c, own in self._ask_each(lambda c: list(c.doubts())) if own}
        # A crash of ours explains the other doubts, so it leads.
        doubts = dict(sorted(doubts.items(), key=lambda one: one[0] != TesterCrashes.name))
        history, findings = self.history, self.findings()
        if unsure := list(baseline_doubts(history, self.replicas)):
            doubts[Regressions.name] = unsure
        started, load, calibration = history.started, history.load, history.calibration
        failing = self.failing(findings)
        skipped = [Skip(s.kind, s.name, s.reason) for s in history.skipped if not s.is_quiet]
        for check, reason in self._ask_each(lambda check: check.why_skipped()):
            if reason:
                skipped.append(Skip("check", check.name, reason))
        for name, error in self._crashes.items():
            doubts.setdefault(name, []).append(f"The check {name} crashed: {error}")
        result: Result = "fail" if failing else "inconclusive" if doubts else "pass"
        found = Simulator(load.simulator) if load and load.simulator else None
        return Verdict(
            verdict=result,
            preflight=started.preflight,
            strict=started.strict,
            reasons=[*(finding.summary for finding in failing), *chain(*doubts.values())],
            doubts=doubts,
            causes=[group.cause for group in group_by_cause(findings)],
            findings=findings,
            totals=self._totals(),
            scenario=started.scenario_name,
            seed=history.scenario.seed,
            model=load.model if load else None,
            server_version=load.server_version if load else None,
            simulator=started.simulator or found,
            started_at=started.at if history.has_started else None,
            load_seconds=history.load_seconds,
            down_seconds=round(history.outages.down_seconds, 1),
            workloads={name: history.jobs_done(name) for name in history.workloads},
            faults=dict.fromkeys(history.planned_faults, 0) | history.faults_fired,
            features=working_features([history]),
            recovery=self._recovery.rows(),
            strength=self._strength.read(),
            trends=leaks.trends if (leaks := self.check(LeakCheck)) else [],
            answers=answers.counts() if (answers := self.check(Answers)) else [],
            kv_cache=cache_use_of([history]),
            speculation=speculation_of([history]),
            longest_sequence=history.requests.longest_sequence or None,
            calibration=calibration and replace(calibration, probes=(), context_length=0),
            recall=recall.recall_of(history),
            continuity=continuity_of(history),
            skipped=skipped,
            observed=sorted(history.sources.ever_seen),
            first_token_seconds=percentiles(history.requests.first_token),
            inter_token_seconds=percentiles(history.requests.inter_token),
        )

    def _ask_each(self, ask: Callable[[Check], T]) -> list[tuple[Check, T]]:
        """A check that raises is retired, and the others go on."""
        answers = []
        for check in self._checks:
            if check.name not in self._crashes:
                try:
                    answers.append((check, ask(check)))
                except Exception as error:
                    self._crashes[check.name] = describe(error)
        return answers

    def _totals(self) -> Totals:
        history = self.history
        return Totals(
            requests=history.total(),
            chunks=history.requests.chunks,
            **{outcome: history.total(outcome) for outcome in OUTCOMES},
            undelivered=history.requests.undelivered,
            retries=history.requests.retries,
            excuses=history.requests.excuses,
            engine_deaths=history.outages.deaths.total(),
            injected_deaths=history.outages.deaths.total() - history.outages.unplanned_deaths,
            cancelled_errors=history.cancelled_errors.total()
            if history.sources.show_cancellations
            else None,
        )


def percentiles(histogram: Histogram) -> dict[str, float | None]:
    values = {f"p{percent}": histogram.quantile(percent / 100) for percent in (50, 95, 99)}
    return {name: value and round(value, 7) for name, value in values.items()}
