"""What happened. These are the records of the journal, and all that checks ever see."""

from typing import Literal

from msgspec import Struct, field

from chaos.histogram import Histogram
from chaos.scenario import Scenario
from chaos.triage import Incident

Outcome = Literal["ok", "rejected", "abandoned", "excused", "failed"]
OUTCOMES: tuple[Outcome, ...] = ("ok", "rejected", "abandoned", "excused", "failed")
Severity = Literal["error", "warning"]
Source = Literal["log", "process", "health", "metrics", "probe"]
SOURCES: tuple[Source, ...] = ("log", "process", "health", "metrics", "probe")
# The ways in which a request can suffer that a fault may excuse. Corrupt output is not one.
Harm = Literal["error", "cut", "unreachable", "stall"]
SignKind = Literal[
    "exit",  # a server process ended
    "log",  # the log tells of a death
    "errors",  # the server itself says that it cannot serve
    "stop",  # the log tells of an orderly stop
    "refused",  # nothing listens on its port
    "gateway",  # something in front of it answers in its place
    "unreachable",  # the network does not carry us there
    "hang",  # it takes requests and produces nothing
]
Drop = Literal["stream", "plain"]
Ending = Literal["completed", "stopped", "gave-up", "broke"]


class _OfReplica(Struct, kw_only=True):
    # Each server of a run has a whole series of events of its own, from RunStarted on.
    replica: int = 0


class Event(_OfReplica, tag=True, tag_field="event", omit_defaults=True):
    at: float


class Baseline(Struct):
    """What an earlier run found."""

    run: str
    requests: int
    counts: dict[str, int]
    faults: dict[str, int]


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


class RunResumed(Event):
    """The run goes on after a gap. Listening, ServerUp and LoadStarted follow as at its start."""

    gap_since: float
    load_seconds: float = 0.0


class WorkersAwaited(Event):
    workers: int
    address: str


class WorkerChanged(Event):
    worker: int
    host: str
    state: Literal["joined", "missing", "back", "gone"]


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


class Skipped(Event):
    kind: Literal["workload", "fault", "check"]
    name: str
    reason: str


class Sight(Event):
    """A source of evidence became readable or unreadable."""

    source: Source
    seeing: bool
    reason: str = ""


class Logged(Event):
    """Incidents of one signature in the server's log; `incident` is the first of them."""

    incident: Incident
    count: int = 1


class DownSign(Event):
    kind: SignKind
    detail: str
    incident: Incident | None = None
    # `at` is when the trouble began, which may be well before we knew.
    noticed_at: float | None = None


class Aftermath(Event):
    """The state of things once a lost server has had time to react."""

    exit_status: int | None = None
    clients_waiting: int = 0
    health_says_ok: bool = False
    orphans: list[str] = []
    # After a hang: where its stacks were saved, or why they were not.
    stacks: str | None = None


class RecoveryFailed(Event):
    reason: str
    # It had finished starting, and died of its first request.
    died_serving: bool = False


class ServerUp(Event):
    """The server produced a token, for the first time or after an outage."""

    same_process: bool | None = None


class ServerSample(Event):
    running: float | None = None
    waiting: float | None = None
    kv_usage: float | None = None
    generated_tokens: float | None = None
    prompt_tokens: float | None = None
    preemptions: float | None = None
    started: float | None = None


class OpenSession(Struct):
    request_id: str
    age: float
    calls: int
    # The last fault that struck one of its calls, if any.
    fault: str


class ToolLedger(Event):
    """What is new in the tool server's ledger."""

    calls: int = 0
    # Sessions of ours that outlasted a quiet point, and the oldest of them.
    left_open: int = 0
    oldest: list[OpenSession] = []


class FaultFired(Event):
    """Written before the fault acts."""

    number: int
    fault: str
    lethal: bool = False
    # It asks the server to stop, so what follows is no crash.
    orderly: bool = False
    excuses: list[Harm] = []
    # Its place in the schedule, unless someone pressed its button.
    place: int | None = None


class FaultEnded(Event):
    number: int
    fault: str
    # What it hit, or why it hit nothing.
    detail: str
    took_effect: bool


class Resumed(Event):
    """The first token after a fault that the server lived through."""

    fault: str
    after: float


class HealthyWhileSilent(Event):
    fault: str
    silent_for: float


class QuietPoint(Event):
    """The server's state with no load on it, or after one long request was dropped."""

    state: Literal["idle", "busy", "kv-held", "shared"]
    waited: float = 0.0
    # Generated meanwhile.
    tokens: float = 0.0
    sample: ServerSample | None = None
    drop: Drop | None = None
    aborts_directly: bool = False


class CausePlanted(Event):
    """A fault is about to raise an error inside the server. If that dies, its log must say why."""

    fault: str
    # What the cause must contain.
    text: str = ""


class VictimFate(Event):
    """What became of the one request that a task fault struck."""

    fault: str
    streamed: bool
    # None if it was still waiting.
    client_got: str | None
    # The server no longer holds it or generates for it.
    released: bool
    # None with no probe in the workers.
    tokens_after: int | None = None


class ProbeSample(Event):
    """All API servers together. The lag and the CancelledErrors are since the last sample."""

    tasks: int = 0
    lag: float = 0.0
    injected: int = 0
    unplanned: int = 0
    last_escape: str = ""


class Usage(Struct, omit_defaults=True):
    """What the processes of one role hold together. Memory is in bytes; None is unknown."""

    processes: int | None = None
    memory: int | None = None
    descriptors: int | None = None
    sockets: int | None = None
    threads: int | None = None
    gpu_memory: int | None = None


class ResourceSample(Event):
    used: dict[str, Usage]
    # How much more each role can take before it meets a limit.
    room: dict[str, Usage] = {}
    # The figures are those of /metrics, for the one API server that started at this time.
    api_started: float | None = None


class Count(Struct, array_like=True):
    workload: str
    outcome: Outcome
    symptom: str
    requests: int


class Trouble(Struct, omit_defaults=True):
    """Requests that went wrong in one way. Only the first few of a run come with words."""

    signature: str
    check: str
    severity: Severity
    summary: str = ""
    count: int = 1
    evidence: list[str] = []
    # The first of them, and when it ended.
    request: str = ""
    at: float = 0.0


class Effort(Struct, omit_defaults=True):
    """What the load's own processes were doing since the last tally."""

    workers: int = 0
    cpu_seconds: float = 0.0
    # The largest share of a core that one of them used.
    busiest: float = 0.0
    # The load that absent workers did not send, as seconds of the whole load.
    lost_seconds: float = 0.0
    # The conductor's own requests that it lacked the files or ports for.
    shortages: dict[str, int] = {}


class Tally(Event):
    """The requests that were settled since the last tally."""

    counts: list[Count] = []
    troubles: list[Trouble] = []
    chunks: int = 0
    undelivered: int = 0
    in_flight: int = 0
    lag: float = 0.0
    socket_faults: dict[str, int] = {}
    # Successful requests in which a workload did what it is for, such as a tool call.
    exercised: dict[str, int] = {}
    first_token: Histogram = field(default_factory=Histogram)
    inter_token: Histogram = field(default_factory=Histogram)
    # The run's clock.
    load_seconds: float = 0.0
    effort: Effort = field(default_factory=Effort)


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


def event_types() -> list[type[Event]]:
    return [kind for kind in Event.__subclasses__() if kind.__module__ == __name__]
