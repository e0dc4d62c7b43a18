"""Kinds of finding, and the one place where a signature is rendered and matched."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

from chaos.util.errors import UsageError

Severity = Literal["error", "warning"]
# What a bundle holds, and what a replay then looks at:
# requests: those around that moment.        outage: all that led up to the loss of the server.
# log: the same as requests, but the log is given time to show it.
# idle: whether the server comes to rest.    drop: whether it lets go of a dropped request.
Replay = Literal["requests", "outage", "log", "idle", "drop", "never"]
Need = Literal["log", "probe", "metrics", "process"]
GateLimit = Literal["failure_rate", "unplanned_deaths"]


@dataclass(frozen=True)
class FindingKind:
    """One way in which a server can be wrong. Creating it registers it."""

    # How its signatures begin. A `*` stands for the first part of a finding's detail.
    name: str
    severity: Severity
    title: str
    meaning: str
    advice: str
    _: KW_ONLY
    # The check that it is listed under, if not the one that reports it.
    check: str | None = None
    # It shows in any one of these. Empty if the replies alone show it.
    needs: tuple[Need, ...] = ()
    replay: Replay = "requests"
    # Right only where its count is a rate, and a known rate of it is fit to release.
    baseline_softens: bool = False
    covered_by: GateLimit | None = None
    loses_server: bool = False
    # It takes a timeout to show.
    is_timeout: bool = False
    # Its size is a slope, and its count says nothing.
    is_trend: bool = False
    # It follows from the gate's limits or the baseline, so other terms judge it anew.
    is_gate_limit: bool = False
    is_declared: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.needs, str):
            raise UsageError(f"The needs of {self.name!r} must be a tuple: ({self.needs!r},).")
        given: list[tuple[str, object, object]] = [
            ("severity", self.severity, Severity),
            ("replay", self.replay, Replay),
        ]
        given += [("covered_by", self.covered_by, GateLimit)] if self.covered_by else []
        for field, value, choices in [*given, *(("needs", need, Need) for need in self.needs)]:
            if value not in get_args(choices):
                allowed = ", ".join(get_args(choices))
                raise UsageError(
                    f"The {field} of {self.name!r} is {value!r}. Use one of {allowed}."
                )
        if self.is_declared and KINDS.setdefault(self.name, self) != self:
            raise UsageError(f"There is already a finding kind named {self.name!r}.")

    @property
    def is_aftermath(self) -> bool:
        return self.replay == "outage" and not self.loses_server


KINDS: dict[str, FindingKind] = {}


def implicit_kind(name: str) -> FindingKind:
    """For a finding whose plugin declares no kind, or is not loaded."""
    return FindingKind(name, "error", name, "", "", is_declared=False)


def signature_of(kind: str, detail: Sequence[str] = (), fault: str | None = None) -> str:
    if detail and "*" in kind:
        kind, detail = kind.replace("*", detail[0]), detail[1:]
    cause = ":".join([kind, *detail])
    return f"{cause}@{fault}" if fault else cause


def matches(pattern: str, cause: str, fault: str | None = None) -> bool:
    """Whether a user's pattern covers an occurrence of `cause`, which came during `fault`."""
    return any(fnmatchcase(name, pattern) for name in (cause, signature_of(cause, fault=fault)))


MAX_SIGNATURES = 200
MAX_EVIDENCE = 3

OVERFLOW = {
    severity: FindingKind(
        f"*:more-{severity}s",
        severity,
        f"There were more distinct {severity}s than are listed.",
        f"A check lists {MAX_SIGNATURES} findings at most, and counts the rest here.",
        "Fix the listed ones first: one cause with a varying message often lies behind them.",
        replay="never",
    )
    for severity in get_args(Severity)
}
