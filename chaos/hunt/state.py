"""What a hunt has done and found so far, as `hunt.json` keeps it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from chaos.checks.base import Finding
from chaos.checks.logged_errors import EXCEPTION
from chaos.evaluate.causes import group_by_cause, is_refusal
from chaos.hunt.setups import SetUp
from chaos.protocol import all_apis
from chaos.state.request_kinds import ERROR_EVENT, HTTP_ERROR
from chaos.util.errors import UsageError
from chaos.util.text import read_text

STATE = "hunt.json"
FORMAT = 1
LARGEST_STATE = 64 * 1024 * 1024
# A cause that does not come back is tried again when later rounds meet it.
_MAX_ATTEMPTS = 3
Status = Literal["untried", "confirmed", "unconfirmed", "logged", "known", "waived"]


class Round(Struct):
    number: int
    # None for the user's own command.
    setup: SetUp | None = None
    seconds: float = 0.0
    traces: int = 0
    requests: int = 0
    # Why the server never served, if so.
    refusal: str | None = None

    @property
    def folder(self) -> str:
        return f"rounds/{self.number:03}"


class Candidate(Struct):
    """A cause that the hunt has met."""

    key: str
    title: str
    signature: str
    severity: str
    summary: str
    status: Status
    rounds: list[int] = []
    # The bundle to try, and what `shrink` wrote. Both paths start at the hunt's folder.
    bundle: str = ""
    bundle_round: int = 0
    repro: str = ""
    attempts: int = 0
    # What `shrink` said last.
    notes: list[str] = []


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

    def setups(self, served: bool) -> list[SetUp]:
        return [one.setup for one in self.rounds if one.setup and served is not bool(one.refusal)]

    def note(self, met_in: Round, findings: Iterable[Finding]) -> int:
        """Returns how many causes it met for the first time, or has a bundle to try for."""
        news = set()
        for finding in filter(_is_a_candidate, findings):
            key = _key_of(finding)
            if not (candidate := next((one for one in self.candidates if one.key == key), None)):
                self.candidates.append(candidate := _candidate_of(finding))
                news.add(key)
            if met_in.number not in candidate.rounds:
                candidate.rounds.append(met_in.number)
            is_open = candidate.status == "unconfirmed" and candidate.attempts < _MAX_ATTEMPTS
            if is_open and finding.bundle:
                candidate.status, candidate.bundle_round = "untried", met_in.number
                candidate.bundle = f"{met_in.folder}/{finding.bundle}"
                news.add(key)
        return len(news)


def _is_a_candidate(finding: Finding) -> bool:
    """Trends and rates need a soak's steady load, and what follows a death is no other cause."""
    kind = finding.declared
    return not (kind.replay == "never" or kind.is_aftermath or is_refusal(finding))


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
    status: Status = "logged" if finding.declared is EXCEPTION else "unconfirmed"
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
    return state
