"""The course of the run itself."""

from typing import Literal

from msgspec import Struct

from chaos.core.calibration import Calibration
from chaos.core.options import SimulatorName
from chaos.events.base import Event
from chaos.events.load import AnswerCount
from chaos.scenario import Role, Scenario
from chaos.util.text import OwnText

Ending = Literal["completed", "stopped", "gave-up", "broke"]


class Baseline(Struct):
    """What an earlier run found."""

    run: str
    requests: int
    counts: dict[str, int]
    faults: dict[str, int]
    # How often each did its job.
    workloads: dict[str, int] = {}
    answers: list[AnswerCount] = []
    # By signature, the id of the known defect that it was.
    known: dict[str, str] = {}
    # Those that worked, each with its limit.
    features: dict[str, int] = {}
    had_metrics: bool = False


class Simulator(Struct, frozen=True):
    """What took the place of the GPU in a launched vLLM."""

    name: SimulatorName
    vllm_version: str | None = None
    # It has not been tried with this release, so a failure in the worker may be its own.
    is_guessed: bool = False

    @property
    def title(self) -> str:
        return "stand-in" if self.name == "standin" else self.name


class RunStarted(Event):
    version: str
    scenario_name: str
    scenario: Scenario
    url: str
    server_command: list[str]
    strict: bool
    preflight: bool = False
    direct_url: str | None = None
    baseline: Baseline | None = None
    # The arguments of `vllm-chaos soak` that would run it again, but for the seed.
    soak_words: list[str] = []
    # `vllm-chaos watch`: no load, no faults and no verdict.
    watching: bool = False
    simulator: Simulator | None = None
    # In a fleet. The router comes first, and has the command of the first replica.
    role: Role | Literal["router"] | None = None
    name: str = ""

    @property
    def label(self) -> str:
        """What findings call it. The port of a server that we launch says nothing."""
        return (
            self.name if self.role == "router" or (self.name and self.server_command) else self.url
        )


class RunResumed(Event):
    """The run goes on after a gap. Listening, ServerUp and LoadStarted follow as at its start."""

    gap_since: float
    load_seconds: float = 0.0


class Listening(Event):
    """The server has finished starting. Whatever happens from here on is judged."""


class FeatureTrial(Struct, omit_defaults=True):
    """How the server did with one feature before the load."""

    outcome: Literal["works", "refused", "no effect", "no answer"]
    reason: str = ""
    # For a feature that has a size, such as the context.
    limit: int = 1


class LoadStarted(Event):
    model: OwnText
    server_version: OwnText | None
    workloads: list[OwnText]
    faults: list[OwnText]
    # What the user asked for by name: the run is inconclusive unless each does its job.
    named: list[OwnText]
    # The faults that excuse only some workloads' requests, and those workloads.
    excuses_only: dict[OwnText, list[OwnText]] = {}
    # Those that declare `compiles_grammars`, and `uses_tool_server`.
    grammar_workloads: list[OwnText] | None = None
    tool_server_workloads: list[OwnText] = []
    # That of a server which was not started with --standin or --emulator.
    simulator: SimulatorName | None = None
    # Where a workload scores answers again.
    calibration: Calibration | None = None
    # The one that is to fill the KV cache, where the server lets it.
    cache_workload: OwnText | None = None
    # Those that declare `sends_pictures`.
    picture_workloads: list[OwnText] = []
    # By feature. One that was not tried is left out.
    trials: dict[OwnText, FeatureTrial] = {}
    may_schedule_by_priority: bool = True
    # Those of the server's options that known defects need. Its other words may be secrets.
    server_options: list[OwnText] = []


class Skipped(Event):
    kind: Literal["workload", "fault", "check"]
    name: OwnText
    reason: OwnText
    # The server turned out not to support it.
    is_unsupported: bool = False
    # It is for another kind of model, so nothing of this server goes untested.
    is_quiet: bool = False


class BundleSaved(Event):
    signature: OwnText
    # Inside the run folder.
    path: OwnText
    # The earlier ones of its signature show a known defect, and this one does not.
    has_another_cause: bool = False


class TesterError(Event):
    """A part of ours, or a user's plugin, raised an exception."""

    part: OwnText
    error: str


class RunEnded(Event):
    ending: Ending
    detail: OwnText = ""
    load_seconds: float = 0.0
