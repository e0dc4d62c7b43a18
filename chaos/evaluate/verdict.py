"""The verdict, which is also the content of `verdict.json`."""

from typing import Literal

from msgspec import Struct

from chaos.checks.base import Finding
from chaos.checks.growth.trends import Trend
from chaos.core.calibration import Calibration
from chaos.evaluate.cache_use import CacheUse, Speculation
from chaos.evaluate.causes import Cause
from chaos.evaluate.continuity import Continuity
from chaos.evaluate.recall import RecallFigures
from chaos.evaluate.recovery_figures import RecoveryFigures
from chaos.evaluate.strength import Strength
from chaos.events import AnswerCount, Simulator

Result = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS: dict[Result, int] = {"pass": 0, "fail": 1, "inconclusive": 3}
BAD_USAGE = 2


class Totals(Struct):
    requests: int
    chunks: int
    ok: int
    rejected: int
    abandoned: int
    excused: int
    failed: int
    undelivered: int
    engine_deaths: int
    injected_deaths: int
    # None when there was nowhere to see them.
    cancelled_errors: int | None
    # Requests that were sent again because a kept connection closed just as they went out.
    retries: int = 0
    # The excused requests by their excuse, the most frequent first.
    excuses: dict[str, int] = {}

    @property
    def unplanned_deaths(self) -> int:
        return self.engine_deaths - self.injected_deaths


class Skip(Struct):
    kind: str
    name: str
    reason: str


class ReplicaVerdict(Struct):
    url: str
    verdict: Result
    totals: Totals
    # In a fleet: what findings call it, and the requests that it finished for the router.
    name: str | None = None
    routed: int | None = None

    @property
    def title(self) -> str:
        return (
            f"Replica {self.url}" if self.name in (None, self.url) else f"{self.name} at {self.url}"
        )


class Verdict(Struct, kw_only=True):
    format: int = 1
    verdict: Result
    # A short trial of the scenario, which says nothing about a release.
    preflight: bool = False
    # Whether warnings fail it too.
    strict: bool = False
    # Why it is not a pass.
    reasons: list[str]
    # Those that are no finding, by the check that raised them.
    doubts: dict[str, list[str]] = {}
    causes: list[Cause] = []
    findings: list[Finding]
    totals: Totals
    scenario: str
    seed: int | None
    model: str | None
    server_version: str | None
    # What took the place of the GPU, if we launched the server that way.
    simulator: Simulator | None = None
    started_at: float | None
    load_seconds: float
    # Of all outages. The load's clock stands still for those that a fault caused.
    down_seconds: float = 0.0
    # How often each workload did its job, and each fault took effect.
    workloads: dict[str, int]
    faults: dict[str, int]
    # Those that worked in the trials before the load, each with its limit, or 1 if it has none.
    features: dict[str, int] = {}
    recovery: list[RecoveryFigures]
    strength: Strength
    trends: list[Trend]
    continuity: Continuity
    skipped: list[Skip]
    observed: list[str]
    first_token_seconds: dict[str, float | None]
    inter_token_seconds: dict[str, float | None]
    answers: list[AnswerCount] = []
    # None without /metrics.
    kv_cache: CacheUse | None = None
    speculation: Speculation | None = None
    # In tokens, prompt and answer. None if no answer stated its usage.
    longest_sequence: int | None = None
    # Where answers were scored again. Of several servers, the one with the widest tolerance.
    calibration: Calibration | None = None
    # With a calibration. Of several servers, the probes of the one where they detect least.
    recall: RecallFigures | None = None
    # Empty in a run with one server.
    replicas: list[ReplicaVerdict] = []

    @property
    def all_doubts(self) -> list[str]:
        return [doubt for own in self.doubts.values() for doubt in own]
