"""What became of the requests, and who sent them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from chaos.core.findings import GateLimit, Severity
from chaos.events.base import Event
from chaos.util.histogram import Histogram
from chaos.util.text import OwnText

Outcome = Literal["ok", "rejected", "abandoned", "excused", "failed"]
FillEnding = Literal["preempted", "sequence-limit", "timed-out", "interrupted"]
OUTCOMES: tuple[Outcome, ...] = ("ok", "rejected", "abandoned", "excused", "failed")


class Count(Struct, array_like=True, omit_defaults=True):
    workload: OwnText
    outcome: Outcome
    symptom: OwnText
    requests: int
    # The fault that was active when they were harmed, and that does not excuse it.
    fault: OwnText = ""


class AnswerCount(Struct, omit_defaults=True):
    """Answers that were tested for one flaw, and those that had it."""

    workload: OwnText
    api: OwnText
    flaw: OwnText
    # The workload asks for prose.
    is_prose: bool
    judged: Annotated[int, Meta(ge=1, le=2**53)]
    flawed: Annotated[int, Meta(ge=0, le=2**53)] = 0
    example: str = ""

    def __post_init__(self) -> None:
        if self.flawed > self.judged:
            raise ValueError("More answers are flawed than were judged")


class Trouble(Struct, omit_defaults=True):
    """Requests that went wrong in one way. Only the first few of a run come with words."""

    signature: OwnText
    check: OwnText
    severity: Severity
    summary: str = ""
    count: int = 1
    evidence: list[str] = []
    # The first of them, and when it ended.
    request: OwnText = ""
    at: float = 0.0
    # As in a finding.
    kind: OwnText = ""
    detail: tuple[OwnText, ...] = ()
    fault: OwnText | None = None
    faults: dict[OwnText, int] = {}
    baseline_softens: bool = True
    covered_by: GateLimit | None = None


class Effort(Struct, omit_defaults=True):
    """What the load's own processes were doing since the last tally."""

    workers: int = 0
    cpu_seconds: float = 0.0
    # The largest share of a core that one of them used.
    busiest: float = 0.0
    # The load that absent workers did not send, as seconds of the whole load.
    lost_seconds: float = 0.0
    # The controller's own requests that it lacked the files or ports for.
    shortages: dict[OwnText, int] = {}


class Output(Struct, omit_defaults=True):
    """How much the successful requests got, and how soon. Format 1 does not say."""

    output_tokens: int = 0
    # Of streams of plain text, from the first token on.
    stream_seconds: float = 0.0
    stream_tokens: int = 0
    stream_gaps: int = 0
    # Of answers that were not streamed.
    reply_seconds: float = 0.0
    replies: int = 0


class Tally(Event):
    """The requests that were settled since the last tally."""

    counts: list[Count] = []
    troubles: list[Trouble] = []
    chunks: int = 0
    undelivered: int = 0
    retries: int = 0
    # Failed requests whose connection was cut or refused, here or behind a gateway.
    connection_failures: int = 0
    in_flight: int = 0
    lag: float = 0.0
    socket_faults: dict[OwnText, int] = {}
    # Successful requests in which a workload did what it is for, such as a tool call.
    exercised: dict[OwnText, int] = {}
    # Successful requests by the case that their workload gave them.
    cases: dict[OwnText, int] = {}
    first_token: Histogram = field(default_factory=Histogram)
    inter_token: Histogram = field(default_factory=Histogram)
    # Since the last tally that had any.
    answers: list[AnswerCount] = []
    # The run's clock.
    load_seconds: float = 0.0
    effort: Effort = field(default_factory=Effort)
    # The load that was asked for. Format 1 does not say.
    users: int = 0
    rate: float | None = None
    # In tokens, prompt and answer, of the answers that stated their usage and had one choice.
    longest_sequence: int = 0
    output: Output = field(default_factory=Output)


class CacheFillStarted(Event):
    cache_tokens: int


class CacheFillEnded(Event):
    ending: FillEnding
    # The largest share of the cache in use, and the most sequences that ran at once.
    peak: float = 0.0
    sequences: int = 0


class FatalInput(Event):
    """An edge that was in flight when the server was lost took it down again, as the only edge."""

    workload: OwnText
    edge: OwnText
    path: OwnText


class WorkersAwaited(Event):
    workers: int
    address: OwnText


class WorkerChanged(Event):
    worker: int
    host: OwnText
    state: Literal["joined", "missing", "back", "gone"]
