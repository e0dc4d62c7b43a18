"""Reads what `--baseline` needs from an earlier run."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from chaos.events import AnswerCount, Baseline
from chaos.store.documents import read_document
from chaos.store.folder import LARGEST_VERDICT, VERDICT
from chaos.store.migration import upgrade_counts
from chaos.util.errors import UsageError

_Count = Annotated[int, Meta(ge=0, le=2**53)]


class _Finding(Struct):
    signature: str
    count: _Count
    known: str | None = None


class _Totals(Struct):
    requests: _Count


class _Verdict(Struct):
    findings: list[_Finding]
    totals: _Totals
    faults: dict[str, _Count] = {}
    workloads: dict[str, _Count] = {}
    features: dict[str, _Count] = {}
    observed: list[str] = []
    preflight: bool = False
    answers: list[AnswerCount] = []


def load_baseline(run: str) -> Baseline:
    """`run` is a run folder, or its verdict.json."""
    path = Path(run, VERDICT) if Path(run).is_dir() else Path(run)
    try:
        verdict = read_document(path, _Verdict, "a run's verdict", LARGEST_VERDICT)
    except UsageError as error:
        raise UsageError(f"--baseline: {error}") from None
    if verdict.preflight:
        raise UsageError(f"--baseline: {run} is a preflight, which is too short to compare with.")
    # Each replica lists its own findings.
    counts = upgrade_counts((finding.signature, finding.count) for finding in verdict.findings)
    known = {finding.signature: finding.known for finding in verdict.findings if finding.known}
    done = verdict.faults, verdict.workloads, verdict.answers
    had = verdict.features, "metrics" in verdict.observed
    return Baseline(run, verdict.totals.requests, counts, *done, known, *had)
