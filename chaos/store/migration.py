"""Converts what format 1 stored. Whatever is already in today's form passes unchanged."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile
from typing import Any, TypeVar

from msgspec import json
from msgspec.structs import replace

from chaos import events
from chaos.checks.base import CHECKS, Finding
from chaos.core.findings import KINDS, signature_of
from chaos.evaluate.verdict import Verdict

Stored = TypeVar("Stored", Finding, events.Trouble)
# Format 1 signed these with whichever fault happened to be active.
_BY_COINCIDENCE = re.compile(
    "(engine_death|hang|server-stopped|unreachable|requests|stall|invalid-input|done-marker"
    "|responses-events|exception|cancelled_error|cancel_scope)[:@]"
)
_RENAMED = {"Sight": "SourceStatus", "DownSign": "OutageSignal"}
_NO_GRAMMARS = ("chat", "completions", "sampling", "pressure", "threads")
_DOUBT_OF_THE_GATE = re.compile("The gate limits|too near the gate's limit")


def upgrade_row(name: str, body: str | bytes) -> tuple[str, str | bytes]:
    """A journal's event, before it is decoded."""
    if name not in (*_RENAMED, "Logged", "OutageSignal"):
        return name, body
    name, row = _RENAMED.get(name, name), json.decode(body, type=dict[str, Any])
    if isinstance(incident := row.get("incident"), dict) and "signature" in incident:
        incident["detail"] = str(incident["signature"]).split(":")[1:]
    return name, json.encode(row | {"event": name})


def upgrade_signature(old: str) -> str:
    return old.partition("@")[0] if _BY_COINCIDENCE.match(old) else old


def upgrade_counts(old: Iterable[tuple[str, int]]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for signature, count in old:
        counts[upgrade_signature(signature)] += count
    return dict(counts)


def upgrade_finding(old: Finding) -> Finding:
    if old.kind:
        return old
    new = _with_fields(old)
    kind = new.declared
    return replace(new, baseline_softens=kind.baseline_softens, covered_by=kind.covered_by)


def upgrade_verdict(old: Verdict) -> Verdict:
    summaries = {finding.summary for finding in old.findings}
    # Format 1 does not say which check had each.
    unowned = [r for r in old.reasons if r not in summaries and not _DOUBT_OF_THE_GATE.search(r)]
    doubts = old.doubts or ({"": unowned} if unowned else {})
    return replace(old, findings=list(map(upgrade_finding, old.findings)), doubts=doubts)


def upgrade_event(old: events.Event) -> events.Event:
    match old:
        case events.Tally() if any(not trouble.kind for trouble in old.troubles):
            counts = [_with_fault(count) for count in old.counts]
            return replace(old, troubles=list(map(_with_fields, old.troubles)), counts=counts)
        case events.Skipped(kind="check", name="logged-errors"):
            return events.LogChecked(old.at, False, old.reason, True, replica=old.replica)
        case events.BundleSaved():
            return replace(old, signature=upgrade_signature(old.signature))
        case events.RunStarted():
            if old.baseline:
                old.baseline.counts = upgrade_counts(old.baseline.counts.items())
            if not old.simulator and "--standin" in takewhile("--".__ne__, old.soak_words):
                old.simulator = events.Simulator("standin")
        case events.LoadStarted(grammar_workloads=None):
            old.grammar_workloads = [name for name in old.workloads if name not in _NO_GRAMMARS]
            old.tool_server_workloads = [name for name in old.workloads if name == "mcp"]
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
