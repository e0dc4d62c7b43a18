"""Converts what format 1 stored. Whatever is already in today's form passes unchanged."""

import re
from collections import Counter
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from chaos import events
from chaos.checks.base import CHECKS, Finding
from chaos.checks.verdict import Verdict
from chaos.findings import KINDS, signature_of

Stored = TypeVar("Stored", Finding, events.Trouble)
# Format 1 signed these with whichever fault happened to be active.
_BY_COINCIDENCE = re.compile(
    "(engine_death|hang|server-stopped|unreachable|requests|stall|invalid-input|done-marker"
    "|responses-events|exception|cancelled_error|cancel_scope)[:@]"
)


def upgrade_signature(old: str) -> str:
    return old.partition("@")[0] if _BY_COINCIDENCE.match(old) else old


def upgrade_counts(old: dict[str, int]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for signature, count in old.items():
        counts[upgrade_signature(signature)] += count
    return dict(counts)


def upgrade_finding(old: Finding) -> Finding:
    if old.kind:
        return old
    new = _with_fields(old)
    return replace(new, baseline_softens=new.declared.baseline_softens)


def upgrade_verdict(old: Verdict) -> Verdict:
    return replace(old, findings=[upgrade_finding(finding) for finding in old.findings])


def upgrade_event(old: events.Event) -> events.Event:
    match old:
        case events.Tally() if any(not trouble.kind for trouble in old.troubles):
            counts = [_with_fault(count) for count in old.counts]
            return replace(old, troubles=list(map(_with_fields, old.troubles)), counts=counts)
        case events.Skipped(kind="check", name="logged-errors"):
            return events.LogChecked(old.at, False, old.reason, True, replica=old.replica)
        case events.BundleSaved():
            return replace(old, signature=upgrade_signature(old.signature))
        case events.RunStarted() if baseline := old.baseline:
            return replace(old, baseline=replace(baseline, counts=upgrade_counts(baseline.counts)))
    return old


def _with_fault(old: events.Count) -> events.Count:
    symptom, _, fault = old.symptom.partition("@")
    return replace(old, symptom=symptom, fault=fault)


def _with_fields(old: Stored) -> Stored:
    cause, _, active = old.signature.partition("@")
    kind, detail = _kind_and_detail(cause, old.check)
    fault = None if _BY_COINCIDENCE.match(old.signature) else active or None
    return replace(
        old,
        signature=signature_of(kind, detail, fault),
        kind=kind,
        detail=detail,
        fault=fault,
        faults={active: old.count} if active else {},
    )


@lru_cache(1024)
def _kind_and_detail(cause: str, check: str) -> tuple[str, tuple[str, ...]]:
    CHECKS.discover()
    # A plugin's violation goes by the name of its check.
    for name in [*sorted(KINDS, key=len, reverse=True), check]:
        form = re.escape(name).replace(r"\*", "([^:]+)")
        if found := re.fullmatch(f"{form}(?::(.+))?", cause, re.DOTALL):
            *first, rest = found.groups()
            return name, (*first, *(rest.split(":") if rest else ()))
    return cause, ()
