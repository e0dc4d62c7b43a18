"""What a hunt has done and found so far, as `hunt.json` keeps it."""

import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from chaos.checks.base import Finding
from chaos.checks.logged_errors import EXCEPTION
from chaos.checks.recovery import GAVE_UP
from chaos.evaluate.causes import group_by_cause, is_refusal
from chaos.evaluate.policy import is_waived
from chaos.evaluate.verdict import Skip, Verdict
from chaos.hunt.setups import SetUp
from chaos.protocol import all_apis
from chaos.scenario import Waiver
from chaos.state.request_kinds import ERROR_EVENT, HTTP_ERROR, STALL_OVERLOAD
from chaos.store.bundle import read_bundle
from chaos.util.errors import UsageError
from chaos.util.files import PRIVATE, write_whole
from chaos.util.text import Redactor, read_text

STATE = "hunt.json"
FORMAT = 1
LARGEST_STATE = 64 * 1024 * 1024
# A cause that does not come back is tried again when later rounds meet it.
_MAX_ATTEMPTS = 3
CauseStatus = Literal["untried", "confirmed", "unconfirmed", "logged", "known", "waived"]
# They compare one stretch of time with another, and a hunt's load changes every few seconds.
_NEED_STEADY_LOAD = ("leaks", "slowdown")
# Their doubts say that a round tested too little. Those of other checks suspect the server.
_COUNT_THE_LOAD = ("coverage", "overload", "engine-death", "fatal-input")
# A key that happens to be such a word must not spoil these fields.
_OUR_OWN_WORDS = frozenset({"status", "severity", "simulator"})
_UNFIRED = "It never took effect. A longer hunt gives it more chances."
_BUNDLE = re.compile(r"rounds/\d+/bundles/[^/\0]+\.json")


class Round(Struct):
    number: int
    # None for the user's own command.
    setup: SetUp | None = None
    seconds: float = 0.0
    traces: int = 0
    requests: int = 0
    # Why the server never served, if so.
    refusal: str | None = None
    # Why a soak like it would have been inconclusive, by check.
    doubts: dict[str, list[str]] = {}
    skipped: list[Skip] = []

    @property
    def folder(self) -> str:
        return f"rounds/{self.number:03}"

    @property
    def suspects_the_server(self) -> bool:
        return any(check not in _COUNT_THE_LOAD for check in self.doubts)

    def record(self, verdict: Verdict, explained: Container[str]) -> None:
        self.seconds, self.requests = verdict.load_seconds, verdict.totals.requests
        self.skipped = [skip for skip in verdict.skipped if skip.name not in _NEED_STEADY_LOAD]
        unfired = (fault for fault, firings in verdict.faults.items() if not firings)
        self.skipped += [Skip("fault", fault, _UNFIRED) for fault in unfired]
        self.doubts = {
            check: kept
            for check, own in verdict.doubts.items()
            if check not in _NEED_STEADY_LOAD and (kept := [d for d in own if d not in explained])
        }


class Candidate(Struct):
    """A cause that the hunt has met."""

    key: str
    title: str
    signature: str
    severity: str
    summary: str
    status: CauseStatus
    rounds: list[int] = []
    # The bundle to try, and what `shrink` wrote. Both paths start at the hunt's folder.
    bundle: str = ""
    bundle_round: int = 0
    repro: str = ""
    # How often a fresh server did not show it.
    attempts: int = 0
    # What `shrink` said last.
    notes: list[str] = []
    # Those of all its findings that no waiver covered, as on other APIs.
    signatures: list[str] = []

    @property
    def is_open(self) -> bool:
        return self.status in ("untried", "unconfirmed")

    @property
    def is_new(self) -> bool:
        return self.is_open or self.status == "confirmed"

    @property
    def is_undecided(self) -> bool:
        """Only a warning is cleared by a fresh server that does not show it."""
        is_cleared = self.status == "unconfirmed" and self.attempts and self.severity != "error"
        return self.is_open and not is_cleared

    def note_not_reproduced(self, folder: Path) -> None:
        """A race may show from the bundle of another time that its round met it."""
        self.status, self.attempts = "unconfirmed", self.attempts + 1
        if self.attempts >= _MAX_ATTEMPTS:
            return
        tried = folder / self.bundle
        name = tried.name.partition("-")[2]
        alike = (one for one in tried.parent.glob("*.json") if one.name.partition("-")[2] == name)
        for later in sorted(one for one in alike if one > tried):
            if _have_one_signature(tried, later):
                self.status, self.bundle = "untried", str(Path(self.bundle).with_name(later.name))
                return


class HuntState(Struct, kw_only=True):
    format: int = FORMAT
    seed: int
    # What is hunted. A resumed hunt must have the same.
    subject: str
    rounds: list[Round] = []
    candidates: list[Candidate] = []
    fatal_edges: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return sum(one.seconds for one in self.rounds)

    @property
    def served(self) -> list[SetUp]:
        return [one.setup for one in self.rounds if one.setup and one.seconds]

    @property
    def refused(self) -> list[SetUp]:
        return [one.setup for one in self.rounds if one.setup and one.refusal]

    def round(self, number: int) -> Round:
        return next(one for one in self.rounds if one.number == number)

    def note(self, met_in: Round, findings: Sequence[Finding]) -> list[Candidate]:
        """Returns the causes that it met for the first time, or has a bundle to try for."""
        by_key, news = {one.key: one for one in self.candidates}, {}
        for finding in _candidates_among(findings):
            met = _candidate_of(finding)
            if not (candidate := by_key.get(met.key)):
                self.candidates.append(candidate := met)
                by_key[met.key] = news[met.key] = met
            elif _is_graver(met, candidate):
                met.signatures = candidate.signatures
                self.candidates[self.candidates.index(candidate)] = met
                candidate = by_key[met.key] = news[met.key] = met
            if met.is_open and met.signature not in candidate.signatures:
                candidate.signatures.append(met.signature)
            if met_in.number not in candidate.rounds:
                candidate.rounds.append(met_in.number)
            has_tries = candidate.status == "unconfirmed" and candidate.attempts < _MAX_ATTEMPTS
            if has_tries and met.is_open and finding.bundle:
                candidate.status, candidate.bundle_round = "untried", met_in.number
                candidate.bundle = f"{met_in.folder}/{finding.bundle}"
                news[met.key] = candidate
        return list(news.values())

    def waive(self, waivers: Sequence[Waiver]) -> None:
        """Those of a resumed hunt also cover what earlier rounds left open."""
        for one in self.candidates:
            left = [
                signature
                for signature in one.signatures or [one.signature]
                if not any(is_waived(s, waivers) for s in (signature, signature.partition("@")[0]))
            ]
            if one.is_open and not left:
                one.status = "waived"


def _candidates_among(findings: Sequence[Finding]) -> Iterator[Finding]:
    """An error counts even if no replay can show it. What follows a new death is no other cause."""
    is_lost = any(one.declared.loses_server and not (one.known or one.waived) for one in findings)
    for finding in findings:
        kind = finding.declared
        # A trace overloads the server on purpose, and too much of that is a doubt.
        if finding.check in _NEED_STEADY_LOAD or is_refusal(finding) or kind is STALL_OVERLOAD:
            continue
        if is_lost and (kind.is_aftermath or kind is GAVE_UP):
            continue
        if finding.severity == "error" or not (kind.replay == "never" or kind.is_aftermath):
            yield finding


def _have_one_signature(*bundles: Path) -> bool:
    """A file's name holds only the start of it, which a known or waived finding may share."""
    try:
        return len({read_bundle(path).finding.signature for path in bundles}) == 1
    except UsageError:
        return False


def _is_graver(met: Candidate, before: Candidate) -> bool:
    """A waiver may cover only one API or fault, and a warning may later come as an error."""
    if before.status == "waived":
        return met.is_open
    return met.is_open and before.is_open and met.severity == "error" != before.severity


def _key_of(finding: Finding) -> str:
    """One defect shows on several APIs, and as a status or as an event with the same message."""
    if finding.declared in (HTTP_ERROR, ERROR_EVENT) and not finding.known:
        return f"requests:error:{finding.detail[-1]}"
    apis = {api.name for api in all_apis()}
    detail = (part for part in finding.detail if part not in apis)
    return finding.known or ":".join([finding.kind, *detail])


def _candidate_of(finding: Finding) -> Candidate:
    (group,) = group_by_cause([finding])
    # A traceback that harmed a request has that request's finding too, which makes a better script.
    status: CauseStatus = "logged" if finding.declared is EXCEPTION else "unconfirmed"
    status = "known" if finding.known else "waived" if finding.waived else status
    facts = finding.signature, finding.severity, finding.summary
    return Candidate(_key_of(finding), group.title, *facts, status)


def read_state(path: Path) -> HuntState:
    try:
        state = msgspec.json.decode(read_text(path, LARGEST_STATE), type=HuntState)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None
    if state.format > FORMAT:
        raise UsageError(f"{path} has format {state.format}. Upgrade vllm-chaos.")
    if problem := next(_problems(state), None):
        raise UsageError(f"{path} is damaged: {problem}.")
    return state


def _problems(state: HuntState) -> Iterator[str]:
    numbers = {one.number for one in state.rounds}
    if not all(0 < one.number < 10**9 and 0 <= one.seconds < 10**9 for one in state.rounds):
        yield "a round's number or time is out of range"
    for one in state.candidates:
        if not (one.rounds and numbers.issuperset(one.rounds)):
            yield f"{one.key} names a round that it does not list"
        has_bundle = one.bundle_round in numbers and _BUNDLE.fullmatch(one.bundle)
        if (one.bundle or one.status == "untried") and not has_bundle:
            yield f"the bundle of {one.key} is not one of a round"


def write_state(path: Path, state: HuntState, redactor: Redactor) -> None:
    plain = redactor.values(msgspec.to_builtins(state), keep=_OUR_OWN_WORDS)
    write_whole(path, msgspec.json.format(msgspec.json.encode(plain)).decode(), PRIVATE)
