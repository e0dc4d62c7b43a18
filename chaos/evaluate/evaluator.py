"""One verdict for a run, from an evaluator for each of its servers."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from chaos.checks.base import CHECKS, Check, Finding, worst_first
from chaos.checks.growth.trends import Trend
from chaos.checks.regressions import working_features
from chaos.evaluate import cache_use, recall, strength
from chaos.evaluate.causes import group_by_cause
from chaos.evaluate.recovery_figures import RecoveryFigures
from chaos.evaluate.replica_evaluator import ReplicaEvaluator, percentiles
from chaos.evaluate.verdict import ReplicaVerdict, Result, Totals, Verdict
from chaos.events import Event
from chaos.state.answer_counts import summed
from chaos.state.history import History
from chaos.util.histogram import Histogram

ReplicaRow = TypeVar("ReplicaRow", Finding, RecoveryFigures, Trend)
_WORST_FIRST: tuple[Result, ...] = ("fail", "inconclusive", "pass")


class Evaluator:
    def __init__(self, checks: Iterable[type[Check]] = CHECKS) -> None:
        self._checks = list(checks)
        # By replica. Most runs have one.
        self.replicas: list[ReplicaEvaluator] = []
        self.replica(0)

    @property
    def histories(self) -> list[History]:
        return [replica.history for replica in self.replicas]

    def replica(self, number: int) -> ReplicaEvaluator:
        while len(self.replicas) <= number:
            self.replicas.append(ReplicaEvaluator(self._checks, self.replicas))
        return self.replicas[number]

    def observe(self, event: Event) -> list[Event]:
        return self.replica(event.replica).observe(event)

    def findings(self) -> list[Finding]:
        return worst_first(self._by_replica([replica.findings() for replica in self.replicas]))

    def verdict(self) -> Verdict:
        parts = [replica.verdict() for replica in self.replicas]
        if len(parts) == 1:
            return parts[0]
        requests = [history.requests for history in self.histories]
        findings, doubts = self.findings(), self._doubts(parts)
        failing = self.replicas[0].failing(findings)
        verdict = replace(
            parts[0],
            verdict=min((part.verdict for part in parts), key=_WORST_FIRST.index),
            reasons=[*(finding.summary for finding in failing), *chain(*doubts.values())],
            doubts=doubts,
            causes=[group.cause for group in group_by_cause(findings)],
            findings=findings,
            totals=_sum_of([part.totals for part in parts]),
            load_seconds=max(part.load_seconds for part in parts),
            down_seconds=max(part.down_seconds for part in parts),
            workloads=_counts(part.workloads for part in parts),
            faults=_counts(part.faults for part in parts),
            features=working_features(self.histories),
            recovery=self._by_replica([part.recovery for part in parts]),
            strength=strength.combined([part.strength for part in parts]),
            trends=self._by_replica([part.trends for part in parts]),
            answers=list(summed(*(part.answers for part in parts)).values()),
            kv_cache=cache_use.cache_use_of(self.histories),
            speculation=cache_use.speculation_of(self.histories),
            longest_sequence=max(one.longest_sequence for one in requests) or None,
            calibration=max(
                filter(None, (part.calibration for part in parts)),
                key=lambda one: one.tolerance,
                default=None,
            ),
            recall=recall.combined([part.recall for part in parts]),
            continuity=replace(
                parts[0].continuity, requests_lost=sum(p.continuity.requests_lost for p in parts)
            ),
            skipped=list({repr(skip): skip for part in parts for skip in part.skipped}.values()),
            observed=sorted({source for part in parts for source in part.observed}),
            first_token_seconds=percentiles(Histogram.merged(one.first_token for one in requests)),
            inter_token_seconds=percentiles(Histogram.merged(one.inter_token for one in requests)),
            replicas=list(map(_summary_of, self.histories, parts)),
        )
        return _of_fleet(verdict, *parts) if self.replicas[0].history.replicas else verdict

    def _by_replica(self, rows: list[list[ReplicaRow]]) -> list[ReplicaRow]:
        if len(rows) == 1:
            return rows[0]
        pairs = zip(self.histories, rows, strict=True)
        return [replace(row, replica=history.label) for history, own in pairs for row in own]

    def _doubts(self, parts: list[Verdict]) -> dict[str, list[str]]:
        """A doubt that only some servers raise says which."""
        doubts: dict[str, list[str]] = {}
        for history, part in zip(self.histories, parts, strict=True):
            for check, own in part.doubts.items():
                for doubt in own:
                    is_general = all(doubt in other.reasons for other in parts)
                    where = "" if is_general else f"{history.label}: "
                    doubts.setdefault(check, []).append(where + doubt)
        return {check: list(dict.fromkeys(texts)) for check, texts in doubts.items()}


def _summary_of(history: History, part: Verdict) -> ReplicaVerdict:
    name = history.label if history.role else None
    routed = history.routed if history.router else None
    return ReplicaVerdict(history.started.url, part.verdict, part.totals, name, routed)


def _of_fleet(joined: Verdict, router: Verdict, *replicas: Verdict) -> Verdict:
    """The router's part has the load, and all that is counted for the fleet as a whole."""
    is_observed = all(part.strength.deaths_observed for part in replicas)
    is_bounded = is_observed and not joined.totals.unplanned_deaths
    return replace(
        joined,
        totals=replace(
            joined.totals, cancelled_errors=_cancelled([part.totals for part in replicas])
        ),
        down_seconds=router.down_seconds,
        faults=router.faults,
        kv_cache=router.kv_cache,
        speculation=router.speculation,
        strength=replace(
            router.strength,
            longest_lifetime_seconds=max(p.strength.longest_lifetime_seconds for p in replicas),
            share_of_time_excused=min(1.0, sum(p.strength.share_of_time_excused for p in replicas)),
            deaths_per_million_under=router.strength.deaths_per_million_under
            if is_bounded
            else None,
            deaths_observed=is_observed,
        ),
    )


def _sum_of(parts: list[Totals]) -> Totals:
    numbers = [asdict(part) | {"excuses": 0} for part in parts]
    sums: dict[str, Any] = _counts({name: n or 0 for name, n in one.items()} for one in numbers)
    sums["excuses"] = _counts(part.excuses for part in parts)
    return replace(Totals(**sums), cancelled_errors=_cancelled(parts))


def _cancelled(parts: list[Totals]) -> int | None:
    seen = [part.cancelled_errors for part in parts if part.cancelled_errors is not None]
    return sum(seen) if seen else None


def _counts(parts: Iterable[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return dict(total)
