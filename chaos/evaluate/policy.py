"""Sets findings aside where a waiver, the gate or the baseline allows for them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from chaos.checks.base import Check, Finding
from chaos.checks.gate import FAILURE_RATE
from chaos.checks.regressions import FEATURE_LOST, lost_features
from chaos.core.findings import matches, signature_of
from chaos.evaluate.labels import has_another_cause, known_id
from chaos.evaluate.rates import binomial_at_most
from chaos.events import Baseline
from chaos.scenario import Waiver
from chaos.state.history import History

# A rate within this factor of the baseline's counts as the same, however many requests show it.
AS_OFTEN = 1.25
_SIGNIFICANCE = 0.05


class ReplicaCounts(Protocol):
    history: History

    def count(self, signature: str) -> int: ...


def apply_allowances(
    reported: Iterable[Finding], history: History, replicas: Sequence[ReplicaCounts]
) -> list[Finding]:
    """Copies of the findings, waived and softened, with any that the gate adds.

    `replicas` are all the servers of the run, which are pooled as the baseline's are.
    """
    waivers = history.scenario.waivers
    labelled = (replace(one, known=known_id(one, history)) for one in _merged(reported))
    findings = [_with_waivers(finding, waivers) for finding in labelled]
    errors = [f for f in findings if f.severity == "error" and not f.waived]
    _allow_deaths(errors, history)
    if baseline := history.started.baseline:
        for finding in errors:
            if finding.baseline_softens and _was_as_frequent(finding, baseline, replicas):
                why = f"The baseline {baseline.run} had this too, and not clearly less often."
                _soften(finding, why)
    return findings + [_with_waivers(added, waivers) for added in _allow_failures(errors, history)]


def baseline_doubts(history: History, replicas: Sequence[ReplicaCounts]) -> Iterator[str]:
    """What the baseline's server had and this one seems to lack. No refusal proves it."""
    baseline, load = history.started.baseline, history.load
    if not (baseline and load and history.ended):
        return
    lost = lost_features(baseline.features, load.trials)
    unsure = {one.name: one.summary for one in lost if not one.is_certain}
    has_metrics = any("metrics" in one.history.sources.ever_seen for one in replicas)
    if baseline.had_metrics and not has_metrics:
        unsure["metrics"] = "The baseline could read /metrics, and this run could not."
    for name, summary in unsure.items():
        signature = signature_of(FEATURE_LOST.name, [name])
        if not is_waived(signature, history.scenario.waivers):
            yield f"{summary} If that is as it should be, waive {signature}."


def is_waived(signature: str, waivers: Sequence[Waiver]) -> bool:
    """For what a comparison finds, which comes with no fault."""
    return any(matches(waiver.signature, signature) for waiver in waivers)


def _merged(reported: Iterable[Finding]) -> Iterable[Finding]:
    """Two checks may see the same occurrences of one cause, which is still one finding."""
    merged: dict[str, Finding] = {}
    for finding in reported:
        if twin := merged.get(finding.signature):
            occurrences = twin.occurrences | finding.occurrences
            finding = replace(
                twin,
                severity=min(twin.severity, finding.severity),
                count=occurrences.total(),
                faults={fault: count for fault, count in occurrences.items() if fault},
                evidence=twin.evidence or finding.evidence,
            )
        merged[finding.signature] = finding
    return merged.values()


def _waivers_by_fault(finding: Finding, waivers: Sequence[Waiver]) -> dict[str, Waiver | None]:
    # An id is matched whole, so that no wildcard covers more than it says.
    by_id = next((one for one in waivers if one.signature == finding.known), None)
    return {
        fault: next((one for one in waivers if matches(one.signature, finding.cause, fault)), by_id)
        for fault in sorted(finding.occurrences) or [""]
    }


def _with_waivers(finding: Finding, waivers: Sequence[Waiver]) -> Finding:
    """It is waived when each of its occurrences is, so their order does not matter."""
    covering = _waivers_by_fault(finding, waivers).values() if waivers else [None]
    if not all(covering):
        return replace(finding)
    reasons = dict.fromkeys(waiver.reason for waiver in covering if waiver)
    return replace(finding, waived=True, waiver_reason=" ".join(reasons))


def _not_waived(findings: list[Finding], history: History) -> int:
    return sum(
        finding.occurrences[fault]
        for finding in findings
        for fault, waiver in _waivers_by_fault(finding, history.scenario.waivers).items()
        if not waiver
    )


def _soften(finding: Finding, why: str) -> None:
    finding.severity, finding.allowance = "warning", why


def _allow_deaths(errors: list[Finding], history: History) -> None:
    allowed = history.scenario.gate.unplanned_deaths
    deaths = [finding for finding in errors if finding.covered_by == "unplanned_deaths"]
    if _not_waived(deaths, history) <= allowed:
        for finding in deaths:
            _soften(finding, f"The gate allows {allowed} unplanned deaths.")


def _allow_failures(errors: list[Finding], history: History) -> list[Finding]:
    """Corrupt output is never within a failure rate. What a baseline softened counts toward it."""
    limit = history.scenario.gate.failure_rate
    if limit is None:
        return []
    failures = [finding for finding in errors if finding.covered_by == "failure_rate"]
    failed = _not_waived(failures, history) + history.requests.symptoms["failed", "outage"]
    rate = failed / max(1, history.total())
    # Until the end, one early failure would be a high rate, and would stop a fail-fast run.
    if history.ended is None or rate <= limit:
        for finding in failures:
            _soften(finding, f"The gate allows {limit:.4%} of requests to fail.")
        return []
    summary = f"{rate:.4%} of requests failed; the limit is {limit:.4%}."
    return [Check(history).report_finding(FAILURE_RATE, summary, count=failed)]


def _was_as_frequent(
    finding: Finding, baseline: Baseline, replicas: Sequence[ReplicaCounts]
) -> bool:
    if has_another_cause(finding, baseline.known.get(finding.signature)):
        return False
    before = baseline.counts.get(finding.signature, 0)
    fault = finding.fault or ""
    # A router counts those of its replicas too.
    firings = sum(one.history.faults_fired[fault] for one in replicas if not one.history.router)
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
