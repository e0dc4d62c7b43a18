"""Turns errors into warnings where the scenario's gate, or the last release, allows for them."""

from collections.abc import Sequence
from math import exp, lgamma, log, log1p, sqrt
from statistics import NormalDist
from typing import Protocol

from chaos.checks.base import Finding
from chaos.checks.history import History
from chaos.events import Baseline

# A rate within this factor of the baseline's counts as the same, however many requests show it.
AS_OFTEN = 1.25
_SIGNIFICANCE = 0.05
_LARGEST_EXACT_COUNT = 200
_FAILURE_CHECKS = ("requests", "stall")
# Deaths, hangs, contamination and the user's own limits. A leak or a slowdown counts once,
# however large it is.
_BEYOND_BASELINES = (
    "engine-death",
    "recovery",
    "stall",
    "contamination",
    "gate",
    "leaks",
    "regression",
    "answers",
    "slowdown",
)


class ReplicaCounts(Protocol):
    history: History

    def count(self, signature: str) -> int: ...


def apply_allowances(
    findings: list[Finding], history: History, replicas: Sequence[ReplicaCounts]
) -> list[Finding]:
    """Changes the findings in place, and returns those that the gate adds.

    `replicas` are all the servers of the run, which are pooled as the baseline's are.
    """
    errors = [f for f in findings if f.severity == "error" and not f.waived]
    _allow_deaths(errors, history)
    if baseline := history.started and history.started.baseline:
        for finding in errors:
            if _may_be_known(finding) and _was_as_frequent(finding, baseline, replicas):
                _soften(finding, f"The baseline {baseline.run} had this as often.")
    return _allow_failures(errors, history)


def _soften(finding: Finding, why: str) -> None:
    finding.severity, finding.allowance = "warning", why


def _allow_deaths(errors: list[Finding], history: History) -> None:
    allowed = history.scenario.gate.unplanned_deaths
    deaths = [finding for finding in errors if finding.signature.startswith("engine_death:")]
    if sum(finding.count for finding in deaths) <= allowed:
        for finding in deaths:
            _soften(finding, f"The gate allows {allowed} unplanned deaths.")


def _allow_failures(errors: list[Finding], history: History) -> list[Finding]:
    """Corrupt output is never within a failure rate. What a baseline softened counts toward it."""
    limit = history.scenario.gate.failure_rate
    if limit is None:
        return []
    failures = [finding for finding in errors if finding.check in _FAILURE_CHECKS]
    failed = sum(finding.count for finding in failures) + history.symptoms["failed", "outage"]
    rate = failed / max(1, history.total())
    # Until the end, one early failure would be a high rate, and would stop a fail-fast run.
    if history.ended is None or rate <= limit:
        for finding in failures:
            _soften(finding, f"The gate allows {limit:.4%} of requests to fail.")
        return []
    summary = f"{rate:.4%} of requests failed; the limit is {limit:.4%}."
    return [
        Finding("gate:failure-rate", "gate", "error", summary, failed, history.now, history.now)
    ]


def _may_be_known(finding: Finding) -> bool:
    return finding.check not in _BEYOND_BASELINES and "left-hanging" not in finding.signature


def _was_as_frequent(
    finding: Finding, baseline: Baseline, replicas: Sequence[ReplicaCounts]
) -> bool:
    before = baseline.counts.get(finding.signature, 0)
    fault = finding.signature.partition("@")[2]
    firings = sum(replica.history.faults_fired[fault] for replica in replicas)
    if baseline.faults.get(fault) and firings:
        chances_before, chances = baseline.faults[fault], firings
    else:
        chances_before = baseline.requests
        chances = sum(replica.history.total() for replica in replicas)
    if not (before and chances_before and chances):
        return False
    # Were the rates equal, each occurrence would fall to the baseline with this probability.
    share = chances_before / (chances_before + AS_OFTEN * chances)
    count = sum(replica.count(finding.signature) for replica in replicas)
    return binomial_at_most(before, before + count, share) > _SIGNIFICANCE


def binomial_at_most(successes: int, trials: int, chance: float) -> float:
    if successes > _LARGEST_EXACT_COUNT:
        spread = sqrt(trials * chance * (1 - chance))
        return NormalDist(trials * chance, spread).cdf(successes + 0.5)
    return sum(
        exp(
            lgamma(trials + 1)
            - lgamma(k + 1)
            - lgamma(trials - k + 1)
            + k * log(chance)
            + (trials - k) * log1p(-chance)
        )
        for k in range(successes + 1)
    )
