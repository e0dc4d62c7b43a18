"""Groups the findings that one change would mend."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from chaos.checks.base import Finding
from chaos.checks.logged_errors import EXCEPTION
from chaos.core.findings import Severity
from chaos.core.known_defects import KnownDefect, known_defects
from chaos.protocol import all_apis
from chaos.protocol.kinds import SCORES_DIFFER
from chaos.state.request_kinds import INVALID_INPUT

_REFUSING = ("ValueError", "JSONDecodeError", "RuntimeError")
_REFUSALS = (
    "The server logged tracebacks as it checked and refused requests.",
    "Users are not harmed by that, but the tracebacks bury real errors in the log.",
    "Read one to see that the request was invalid, and then waive these findings.",
)


class Cause(Struct):
    """As `verdict.json` has it."""

    title: str
    severity: Severity
    # The id of a known defect of vLLM's.
    known: str | None
    signatures: list[str]


@dataclass
class FindingGroup:
    """A cause with its findings, the worst first."""

    title: str
    meaning: str
    next_step: str
    known: KnownDefect | None = None
    findings: list[Finding] = field(default_factory=list)

    @property
    def worst(self) -> Finding:
        return self.findings[0]

    @property
    def cause(self) -> Cause:
        signatures = list(dict.fromkeys(finding.signature for finding in self.findings))
        known = self.known.id if self.known else None
        return Cause(self.title, self.worst.severity, known, signatures)


def group_by_cause(findings: Iterable[Finding]) -> list[FindingGroup]:
    """The worst first. Among equals, a lost server leads, and a new cause leads a known one."""
    groups: dict[Hashable, FindingGroup] = {}
    for finding in sorted(findings, key=rank):
        key, group = _group_of(finding)
        groups.setdefault(key, group).findings.append(finding)
    return list(groups.values())


def rank(finding: Finding) -> tuple[bool, ...]:
    return (
        finding.waived,
        finding.severity != "error",
        finding.allowance is not None,
        not finding.declared.loses_server,
        finding.known is not None,
    )


def _group_of(finding: Finding) -> tuple[Hashable, FindingGroup]:
    """The key leaves out the API, the fault and the replica, where one cause shows again."""
    if known := known_defects().get(finding.known or ""):
        return known.id, FindingGroup(known.title, known.meaning, known.workaround, known)
    if is_refusal(finding):
        return _REFUSALS, FindingGroup(*_REFUSALS)
    kind, apis = finding.declared, {api.name for api in all_apis()}
    is_one_cause = kind in (INVALID_INPUT, SCORES_DIFFER)
    detail = [part for part in finding.detail if part not in apis and not is_one_cause]
    title = kind.title if kind.is_declared else finding.summary
    return (finding.kind, *detail), FindingGroup(title, kind.meaning, finding.advice or "")


def is_refusal(finding: Finding) -> bool:
    """By the exception's type and the function that raised it. A validator's crash is not one."""
    if finding.declared is not EXCEPTION:
        return False
    raised, function, *_ = (*finding.detail, "", "")
    in_a_check = any(word in function for word in ("validate", "verify"))
    return raised.endswith("ValidationError") or (in_a_check and raised in _REFUSING)
