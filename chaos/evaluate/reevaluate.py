"""Judges a run from its journal: one that is over, still going, or was killed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from msgspec.structs import replace

from chaos.checks import CHECKS
from chaos.checks.base import Finding
from chaos.checks.coverage import Coverage
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.verdict import ReplicaVerdict, Verdict
from chaos.events import Event, RunEnded, RunStarted
from chaos.util.durations import format_duration
from chaos.util.errors import UsageError


@dataclass
class StoredRun:
    events: Iterable[Event]
    is_running: bool = False
    # From its verdict.json.
    own_verdict: Verdict | None = None


def reevaluate(
    run: StoredRun,
    evaluator: Evaluator,
    observe: Callable[[Event], None],
    plugins: Sequence[str] = (),
    amend: Callable[[RunStarted], RunStarted] | None = None,
) -> tuple[Verdict, list[str]]:
    """The verdict, and notes on it. `plugins` are the loaded ones; `amend` sets new limits."""
    for event in run.events:
        if amend and isinstance(event, RunStarted):
            event = amend(event)
        for told in evaluator.observe(event):
            observe(told)
    first = evaluator.replica(0).history
    if not first.has_started:
        raise UsageError("Its journal holds no run.")
    is_over = all(history.ended for history in evaluator.histories)
    # The verdict.json of a live run is from before it was resumed.
    own = None if run.is_running else run.own_verdict
    loaded = {PurePath(file).name for file in plugins}
    missing = [file for file in first.scenario.plugins if PurePath(file).name not in loaded]
    doubts, notes = [], []
    if run.is_running and not is_over:
        lasted = format_duration(max(history.load_seconds for history in evaluator.histories))
        doubts.append(f"The run is still going: {lasted} of load so far.")
    elif not is_over:
        _end(evaluator)
    if own:
        _adopt_findings(evaluator, own, all_of_them=bool(missing) or not is_over)
    if missing:
        names = ", ".join(PurePath(file).name for file in missing)
        if own and is_over:
            notes.append(f"What any checks in {names} found is copied from the run's verdict.")
            known = {check.name for check in CHECKS}
            doubts += [d for check, its in own.doubts.items() if check not in known for d in its]
        else:
            doubts.append(f"Any checks in {names} have not judged it. Pass each with --plugin.")
    return _with_doubts(evaluator.verdict(), doubts), notes


def _end(evaluator: Evaluator) -> None:
    """So that the checks which wait for the end have their say."""
    for number, history in enumerate(evaluator.histories):
        if history.ended is None:
            detail = "its journal stops there, so it was killed or could not write."
            evaluator.observe(
                RunEnded(history.now, "broke", detail, history.load_seconds, replica=number)
            )


def _adopt_findings(evaluator: Evaluator, own: Verdict, all_of_them: bool) -> None:
    """Those of the run's own verdict that a missing check, or a missing end, may have cost."""
    known = {check.name for check in CHECKS}
    for replica in evaluator.replicas:
        found = {finding.signature for finding in replica.findings()}
        replica.adopt(
            _as_reported(finding)
            for finding in own.findings
            if finding.replica in (None, replica.history.label)
            and finding.signature not in found
            and (finding.check not in known or (all_of_them and not finding.declared.is_gate_limit))
        )


def _as_reported(finding: Finding) -> Finding:
    severity = "error" if finding.allowance else finding.severity
    return replace(finding, severity=severity, allowance=None, waived=False, waiver_reason=None)


def _with_doubts(verdict: Verdict, doubts: list[str]) -> Verdict:
    if more := [doubt for doubt in doubts if doubt not in verdict.reasons]:
        verdict.reasons += more
        verdict.doubts.setdefault(Coverage.name, []).extend(more)
        parts: list[Verdict | ReplicaVerdict] = [verdict, *verdict.replicas]
        for part in parts:
            part.verdict = "fail" if part.verdict == "fail" else "inconclusive"
    return verdict
