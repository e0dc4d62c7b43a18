"""Reads what `--baseline` needs from an earlier run."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from chaos.events import AnswerCount, Baseline
from chaos.store.folder import LARGEST_VERDICT, VERDICT
from chaos.store.migration import upgrade_counts
from chaos.util.errors import UsageError
from chaos.util.text import read_text

_FORMAT = 1
_Count = Annotated[int, Meta(ge=0, le=2**53)]


class _Finding(Struct):
    signature: str
    count: _Count


class _Totals(Struct):
    requests: _Count


class _Format(Struct):
    format: int


class _Verdict(Struct):
    findings: list[_Finding]
    totals: _Totals
    faults: dict[str, _Count] = {}
    workloads: dict[str, _Count] = {}
    preflight: bool = False
    answers: list[AnswerCount] = []


def load_baseline(run: str) -> Baseline:
    """`run` is a run folder, or its verdict.json."""
    path = Path(run, VERDICT) if Path(run).is_dir() else Path(run)
    try:
        data = read_text(path, LARGEST_VERDICT)
        if (found := msgspec.json.decode(data, type=_Format).format) > _FORMAT:
            raise UsageError(f"--baseline: {path} has format {found}. Upgrade vllm-chaos.")
        verdict = msgspec.json.decode(data, type=_Verdict)
    except OSError as error:
        raise UsageError(f"--baseline: can't read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"--baseline: {path} is not a run's verdict: {error}.") from None
    if verdict.preflight:
        raise UsageError(f"--baseline: {run} is a preflight, which is too short to compare with.")
    # Each replica lists its own findings.
    counts: dict[str, int] = {}
    for finding in verdict.findings:
        counts[finding.signature] = counts.get(finding.signature, 0) + finding.count
    counts = upgrade_counts(counts)
    return Baseline(
        run, verdict.totals.requests, counts, verdict.faults, verdict.workloads, verdict.answers
    )
