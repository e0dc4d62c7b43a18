"""What the monitors saw of the server."""

from typing import Literal

from msgspec import Struct

from chaos.events.base import Event
from chaos.triage import Incident
from chaos.util.text import OwnText

Source = Literal["log", "process", "health", "metrics", "probe"]
SOURCES: tuple[Source, ...] = ("log", "process", "health", "metrics", "probe")
SignalKind = Literal[
    "exit",  # a server process ended
    "log",  # the log tells of a death
    "errors",  # the server itself says that it cannot serve
    "stop",  # the log tells of an orderly stop
    "refused",  # nothing listens on its port
    "gateway",  # something in front of it answers in its place
    "unreachable",  # the network does not carry us there
    "hang",  # it takes requests and produces nothing
]
# Why NVML gave no GPU memory.
GpuGap = Literal["no-package", "no-driver", "mig", "other-pids", "refused"]
Drop = Literal["stream", "plain"]
# A process works its start time out from the boot time, which moves when the clock is set.
SAME_START = 0.5


class SourceStatus(Event):
    """A source of evidence became readable or unreadable."""

    source: Source
    seeing: bool
    reason: OwnText = ""


class LogChecked(Event):
    """Whether the log has shown that it is this server's. Format 1 took it on trust."""

    is_servers: bool
    # Empty while it is too early to say.
    reason: OwnText = ""
    # It had been taken on trust, wrongly.
    never_was: bool = False


class Logged(Event):
    """Incidents of one signature in the server's log; `incident` is the first of them."""

    incident: Incident
    count: int = 1


class OutageSignal(Event):
    kind: SignalKind
    detail: str
    incident: Incident | None = None
    # `at` is when the trouble began, which may be well before we knew.
    noticed_at: float | None = None
    # The data-parallel ranks that hang, where others may not.
    engines: list[OwnText] = []


class Aftermath(Event):
    """The state of things once a lost server has had time to react."""

    exit_status: int | None = None
    clients_waiting: int = 0
    health_says_ok: bool = False
    orphans: list[OwnText] = []
    # After a hang: where its stacks were saved, or why they were not.
    stacks: OwnText | None = None


class RecoveryFailed(Event):
    reason: str
    # It had finished starting, and died of its first request.
    died_serving: bool = False


class ServerUp(Event):
    """The server produced a token, for the first time or after an outage."""

    same_process: bool | None = None


class ServerStall(Event):
    """The server gave nobody a token, not even for a one-token request, and then went on."""

    seconds: float
    is_slow_start: bool = False


class EngineGauges(Struct, omit_defaults=True):
    running: float | None = None
    waiting: float | None = None
    kv_usage: float | None = None
    generated_tokens: float | None = None
    prompt_tokens: float | None = None


class ServerSample(Event):
    running: float | None = None
    waiting: float | None = None
    kv_usage: float | None = None
    generated_tokens: float | None = None
    prompt_tokens: float | None = None
    preemptions: float | None = None
    started: float | None = None
    # Requests with NaN logits, which vLLM counts only under VLLM_COMPUTE_NANS_IN_LOGITS=1.
    corrupted: float | None = None
    # `kv_usage` is the sum over engines, and this is the largest.
    fullest_kv: float | None = None
    # By rank, if there are several.
    engines: dict[OwnText, EngineGauges] = {}
    # Requests that it has answered.
    finished: float | None = None
    # Of speculative decoding.
    draft_tokens: float | None = None
    accepted_tokens: float | None = None


class QuietPoint(Event):
    """The server's state with no load on it, or after one long request was dropped."""

    state: Literal["idle", "busy", "kv-held", "queue-full", "shared"]
    waited: float = 0.0
    # Generated meanwhile.
    tokens: float = 0.0
    sample: ServerSample | None = None
    drop: Drop | None = None
    aborts_directly: bool = False


class ProbeSample(Event):
    """All API servers together. The lag and the CancelledErrors are since the last sample."""

    tasks: int = 0
    lag: float = 0.0
    injected: int = 0
    unplanned: int = 0
    last_escape: str = ""


class ResourceUsage(Struct, omit_defaults=True):
    """What the processes of one role hold together. Memory is in bytes; None is unknown."""

    processes: int | None = None
    memory: int | None = None
    descriptors: int | None = None
    sockets: int | None = None
    threads: int | None = None
    gpu_memory: int | None = None


class ResourceSample(Event):
    used: dict[OwnText, ResourceUsage]
    # How much more each role can take before it meets a limit.
    room: dict[OwnText, ResourceUsage] = {}
    # The figures are those of /metrics, for the one API server that started at this time.
    api_started: float | None = None
    # That the engines' prefix caches can hold together. None is unknown.
    prefix_cache_blocks: int | None = None
    gpu_gap: GpuGap | None = None


class OpenSession(Struct):
    request_id: OwnText
    age: float
    calls: int
    # The last fault that struck one of its calls, if any.
    fault: OwnText


class ToolLedger(Event):
    """What is new in the tool server's ledger."""

    calls: int = 0
    # Sessions of ours that outlasted a quiet point, and the oldest of them.
    left_open: int = 0
    oldest: list[OpenSession] = []
