"""What a check is."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from msgspec import Struct

from chaos.checks.history import History
from chaos.checks.outages import Outage
from chaos.events import Event, Severity
from chaos.registry import Registry
from chaos.text import shorten

MOST_SIGNATURES = 200
MOST_EVIDENCE = 3
LONGEST_EVIDENCE = 8000


class Finding(Struct):
    """One cause, however often it shows."""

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


class Check:
    """Subclass this with a `name` and a `summary`; that registers it. It must do no I/O."""

    name: str
    summary: str

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            CHECKS.add(cls)

    def __init__(self, history: History) -> None:
        self.history = history
        self.findings: dict[str, Finding] = {}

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

    def report(
        self,
        signature: str,
        severity: Severity,
        summary: str,
        *,
        evidence: Iterable[str] = (),
        count: int = 1,
        advice: str | None = None,
        check: str | None = None,
    ) -> None:
        if signature not in self.findings and len(self.findings) >= MOST_SIGNATURES:
            signature = f"{self.name}:more-{severity}s"
            summary = f"More kinds of {severity} than the {MOST_SIGNATURES} that are listed."
        now = self.history.now
        finding = self.findings.setdefault(
            signature,
            Finding(signature, check or self.name, severity, summary, 0, now, now, advice=advice),
        )
        if severity == "error":
            finding.severity = severity
        finding.count += count
        finding.last_at = now
        fresh = (shorten(text, LONGEST_EVIDENCE) for text in evidence if text)
        finding.evidence = list(dict.fromkeys([*finding.evidence, *fresh]))[:MOST_EVIDENCE]


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (f.waived, f.severity != "error", f.first_at))


def cause_of(signature: str) -> str:
    """Without the fault that `provoked_by` added."""
    return signature.partition("@")[0]


def matches(signature: str, pattern: str) -> bool:
    """Whichever fault was active, since the same cause may come with another or with none."""
    return fnmatchcase(cause_of(signature), cause_of(pattern))


def provoked_by(signature: str, fault: str | None) -> str:
    return f"{signature}@{fault}" if fault else signature


CHECKS: Registry[Check] = Registry("check", "chaos.checks")
