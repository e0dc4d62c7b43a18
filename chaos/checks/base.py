"""What a check is."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from inspect import iscoroutinefunction, isgeneratorfunction
from typing import get_args

from msgspec import Struct

from chaos.core.findings import (
    KINDS,
    MAX_EVIDENCE,
    MAX_SIGNATURES,
    OVERFLOW,
    FindingKind,
    GateLimit,
    Severity,
    implicit_kind,
    matches,
    signature_of,
)
from chaos.core.known_defects import SharedTriggers
from chaos.events import Event, Outage
from chaos.state.history import History
from chaos.util.errors import UsageError
from chaos.util.registry import UNNAMED, Registry
from chaos.util.text import shorten

LONGEST_EVIDENCE = 8000
_HOOKS = ("observe", "observe_outage", "doubts", "why_skipped")


class Finding(Struct):
    """One cause, however often it shows."""

    # Its identity, rendered from `kind`, `detail` and `fault`.
    signature: str
    check: str
    severity: Severity
    summary: str
    count: int
    first_at: float
    last_at: float
    evidence: list[str] = []
    advice: str | None = None
    waived: bool = False
    waiver_reason: str | None = None
    # Why an error counts only as a warning.
    allowance: str | None = None
    bundle: str | None = None
    # The server's URL, in a run with several.
    replica: str | None = None
    kind: str = ""
    detail: tuple[str, ...] = ()
    # The injected fault that it is about, if any.
    fault: str | None = None
    # How many occurrences came during each fault. The rest came with none.
    faults: dict[str, int] = {}
    # From its kind, so that a stored run is judged alike without the plugin that declares it.
    baseline_softens: bool = False
    covered_by: GateLimit | None = None
    # The id of the known defect of vLLM that it is.
    known: str | None = None

    @property
    def declared(self) -> FindingKind:
        CHECKS.discover()
        return KINDS.get(self.kind) or implicit_kind(self.kind)

    @property
    def cause(self) -> str:
        return signature_of(self.kind, self.detail)

    @property
    def occurrences(self) -> Counter[str]:
        """By the fault that was active, or "" for none."""
        return +Counter({**self.faults, "": self.count - sum(self.faults.values())})

    def fails(self, strict: bool) -> bool:
        """--strict does not take back what the gate or the baseline has allowed."""
        return not (self.waived or self.allowance) and (strict or self.severity == "error")

    def has_cause(self, pattern: str) -> bool:
        """Whichever fault the pattern names, since the cause may come with another or with none."""
        return matches(pattern.partition("@")[0], self.cause)


class Check:
    """Subclass this with a `name` and a `summary`; that registers it. It must do no I/O."""

    name: str
    summary: str

    def __init_subclass__(cls) -> None:
        for method in cls.observe, cls.observe_outage:
            # Its body would never run, and every server would pass.
            if iscoroutinefunction(method) or isgeneratorfunction(method):
                where = f"{cls.__name__}.{method.__name__}"
                raise UsageError(f"{where} must be a plain def, with no async and no yield.")
        if "name" not in vars(cls):
            UNNAMED.append(cls)
        elif all(getattr(cls, hook) is getattr(Check, hook) for hook in _HOOKS):
            raise UsageError(f"{cls.__name__} would never run. Define one of {', '.join(_HOOKS)}.")
        else:
            CHECKS.add(cls)

    def __init__(self, history: History) -> None:
        self.history = history
        self.findings: dict[str, Finding] = {}
        self._triggers = SharedTriggers()

    def observe(self, event: Event) -> None:
        """Called for every event, after `history` has taken it in."""

    def observe_outage(self, outage: Outage) -> None:
        """Called once for every outage, as soon as it is known what kind it is."""

    def doubts(self) -> Iterable[str]:
        """Reasons why the run so far could not count as a pass."""
        return ()

    def why_skipped(self) -> str | None:
        """What the check lacks, with the option that would supply it."""
        return None

    def report(self, signature: str, severity: Severity, summary: str) -> None:
        """Adds to a finding of no declared kind."""
        name, _, fault = signature.partition("@")
        advice = None
        if severity not in get_args(Severity):
            advice = f'Its severity {severity!r} counts as an error. Use "error" or "warning".'
            severity = "error"
        self.report_finding(
            implicit_kind(name), summary, fault=fault or None, severity=severity, advice=advice
        )

    def report_finding(
        self,
        kind: FindingKind,
        summary: str | None = None,
        *,
        detail: str | Sequence[str] = (),
        fault: str | None = None,
        during: str | Mapping[str, int] | None = None,
        count: int = 1,
        evidence: Iterable[str] = (),
        severity: Severity | None = None,
        advice: str | None = None,
    ) -> Finding:
        """Adds to a finding. The kind supplies the summary, severity and advice that are left out.

        `fault` is an injected fault that the finding is about, and becomes part of its identity.
        `during` is one that merely was active, or says how many of `count` came during each.
        """
        detail = (detail,) if isinstance(detail, str) else tuple(detail)
        severity = "warning" if (severity or kind.severity) == "warning" else "error"
        signature = signature_of(kind.name, detail, fault)
        if signature not in self.findings and len(self.findings) >= MAX_SIGNATURES:
            kind, detail, fault = OVERFLOW[severity], (self.name,), None
            signature, summary, advice = signature_of(kind.name, detail), None, None
        now = self.history.now
        finding = self.findings.get(signature) or Finding(
            signature,
            kind.check or self.name,
            severity,
            summary or kind.title,
            0,
            now,
            now,
            advice=advice or kind.advice or None,
            kind=kind.name,
            detail=detail,
            fault=fault,
            baseline_softens=kind.baseline_softens,
            covered_by=kind.covered_by,
        )
        self.findings[signature] = finding
        if severity == "error":
            finding.severity = severity
        finding.count += count
        finding.last_at = now
        if during := fault or during:
            more = {during: count} if isinstance(during, str) else during
            finding.faults = dict(Counter(finding.faults) + Counter(more))
        for text in (shorten(text, LONGEST_EVIDENCE) for text in evidence if text):
            if self._triggers.add(signature, text):
                finding.evidence = [text, *finding.evidence]
                finding.summary = summary or finding.summary
            elif len(finding.evidence) < MAX_EVIDENCE and text not in finding.evidence:
                finding.evidence = [*finding.evidence, text]
        return finding


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (f.waived, f.severity != "error", f.first_at))


CHECKS: Registry[Check] = Registry("check", "chaos.checks")
