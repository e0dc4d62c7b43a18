"""The course of the run itself."""

from itertools import takewhile
from typing import Literal

from msgspec import Struct

from chaos.events.base import Event
from chaos.events.load import AnswerCount
from chaos.options import SimulatorName
from chaos.scenario import Scenario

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

    def __post_init__(self) -> None:
        # The first release stored only the option.
        if not self.simulator and "--standin" in takewhile("--".__ne__, self.soak_words):
            self.simulator = Simulator("standin")


class RunResumed(Event):
    """The run goes on after a gap. Listening, ServerUp and LoadStarted follow as at its start."""

    gap_since: float
    load_seconds: float = 0.0


class Listening(Event):
    """The server has finished starting. Whatever happens from here on is judged."""


class LoadStarted(Event):
    model: str
    server_version: str | None
    workloads: list[str]
    faults: list[str]
    # What the user asked for by name: the run is inconclusive unless each does its job.
    named: list[str]
    # The faults that excuse only some workloads' requests, and those workloads.
    excuses_only: dict[str, list[str]] = {}
    # Those that declare `compiles_grammars`.
    grammar_workloads: list[str] | None = None

    def __post_init__(self) -> None:
        # Format 1 did not store them, and took every workload but these for one.
        if self.grammar_workloads is None:
            plain = ("chat", "completions", "sampling", "pressure", "threads")
            self.grammar_workloads = [name for name in self.workloads if name not in plain]


class Skipped(Event):
    kind: Literal["workload", "fault", "check"]
    name: str
    reason: str
    # The server turned out not to support it.
    is_unsupported: bool = False


class BundleSaved(Event):
    signature: str
    # Inside the run folder.
    path: str


class TesterError(Event):
    """A part of ours, or a user's plugin, raised an exception."""

    part: str
    error: str


class RunEnded(Event):
    ending: Ending
    detail: str = ""
    load_seconds: float = 0.0
