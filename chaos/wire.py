"""The messages between the controller and the load, one JSON document a line."""

from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from chaos.core.calibration import Calibration
from chaos.core.media import Media
from chaos.core.options import Options
from chaos.core.recorded_request import Act, Phase, RecordedRequest
from chaos.core.request_fields import RequestField
from chaos.core.run_view import Assessment, RunView
from chaos.protocol import ServerError, Traits, Violation
from chaos.scenario import Timeouts, WorkloadChoice, from_plain, to_plain
from chaos.util.histogram import Histogram

# A process of ours that stands still for longer than this has paused.
LONGEST_BLINK = 2.0
# The workload of the requests that a locustfile sends by itself.
LOCUSTFILE = "locustfile"
End = Literal[
    "complete",  # the whole response arrived
    "dropped",  # a socket fault left on purpose
    "interrupted",  # the run ended first
    "oversized",  # the reader refused to go on
    "cut",  # the connection ended inside the response
    "refused",  # nothing listens
    "out-of-files",  # no connection, for our own lack
    "out-of-ports",
    "unreachable",  # no connection, for any other reason
    "no-first-token",
    "stalled",
    "failed",  # a request of the locustfile's own, which Locust counts as failed
]


class SocketPlan(Struct, frozen=True):
    """A per-request socket fault, as plain data for the load to carry out."""

    fault: str
    act: Act
    phases: tuple[Phase, ...]
    share: float = 1.0
    seconds: float = 0.0


class Endpoint(Struct, frozen=True):
    url: str
    headers: dict[str, str] = {}
    ca_file: str | None = None
    insecure: bool = False
    # vLLM itself, for watching, when `url` is a gateway.
    direct_url: str | None = None


class Profile(Struct, frozen=True):
    """What the server was found to support."""

    model: str
    context_length: int = 2048
    max_logprobs: int = 5
    features: frozenset[str] = frozenset()
    deterministic: bool = False
    traits: Traits = field(default_factory=Traits)
    # The token ids below this are known to exist.
    token_ids: int = 4000
    # These are found only for a workload that surveys inputs, and are empty or 0 where unknown.
    request_fields: dict[str, list[RequestField]] = {}
    vocabulary: int = 0
    block_size: int = 0
    # What the chat template adds to one message.
    template_tokens: int = 0
    # With the feature `rescoring`.
    calibration: Calibration | None = None
    media: Media = field(default_factory=Media)
    random_weights: bool = False
    # One process is known to answer every request, so what it has stored must be found.
    has_one_store: bool = False


Flaw = Literal["empty", "degenerate", "one-token", "identical", "looping", "disobeyed"]


class AnswerMarks(Struct, omit_defaults=True):
    """The flaws that an answer was tested for and lacks, and the first that it has."""

    passed: list[Flaw]
    flaw: Flaw | None = None
    example: str = ""
    is_prose: bool = False


class Attempt(Struct, omit_defaults=True):
    """One request as the load saw it. It holds observations, never excuses."""

    name: str
    workload: str
    api: str
    started: float
    last_progress: float
    ended: float
    end: End
    detail: str = ""
    status: int | None = None
    error: ServerError | None = None
    # What a signature holds of the error's message. Only the load has the request to leave out.
    error_slug: str = ""
    violations: list[Violation] = []
    answer: AnswerMarks | None = None
    chunks: int = 0
    has_several_choices: bool = False
    # The server ended it early, and said so.
    was_aborted: bool = False
    # Its prompt and answer together, if it had one choice and stated its usage.
    tokens: int = 0
    socket_fault: str | None = None
    invites_refusal: bool = False
    is_invalid: bool = False
    edge: str = ""
    exercised: bool = False
    # The request's, if it succeeded.
    case: str = ""
    # A fault had us send or read it slowly.
    was_slowed: bool = False
    # It went out on a connection that had carried a request before.
    was_reused: bool = False
    # It was sent again, because that connection closed just as it went out.
    was_retried: bool = False
    # The longest that our own process did not run while the request was open.
    blind_for: float = 0.0
    # The start of the request, kept only when something went wrong.
    sent: str = ""

    @property
    def has_verdict(self) -> bool:
        """The server dealt with what was asked: it answered, or refused it as invalid."""
        code = self.error.code if self.error else self.status
        return self.end == "complete" and code is not None and code < 500 and code != 429

    @property
    def is_stale(self) -> bool:
        """What it met may have happened long before we noticed."""
        return self.blind_for > LONGEST_BLINK


class Button(Struct, frozen=True):
    """A fault that Locust's web UI offers."""

    fault: str
    summary: str
    lethal: bool


class _Addressed(Struct, kw_only=True):
    replica: int = 0
    # Its sender or receiver among Locust's workers. None is all of them, or the local runner.
    worker: int | None = None


class Message(_Addressed, tag=True, omit_defaults=True):
    pass


class Begin(Message):
    """Locust's options, when Locust is the one that starts the controller."""

    options: Options


class Batch(Message):
    sent_at: float
    attempts: list[Attempt] = []
    in_flight: int = 0
    # The same by workload, to account for them if this worker is lost.
    open: dict[str, int] = {}
    # How many of Locust's users this process has.
    users: int = 0
    # Those in flight that a fault has slowed, so that they may not yet know of their end.
    slowed: int = 0
    undelivered: int = 0
    last_progress: float = 0.0
    lag: float = 0.0
    # The process's own, since its last batch.
    cpu_seconds: float = 0.0
    # The number of the newest Pace that the load has obeyed.
    pace_number: int = 0
    first_token: Histogram = field(default_factory=Histogram)
    inter_token: Histogram = field(default_factory=Histogram)


class StopAsked(Message):
    pass


class FireAsked(Message):
    fault: str


class ViewAsked(Message):
    pass


class WorkerList(Message):
    """Locust's workers by number, from its master. One that is in neither group is gone."""

    present: dict[int, str]
    missing: dict[int, str]
    # How many they should have between them; 0 during a ramp.
    users: int


class Gathering(Message):
    """The master waits for this many workers before the load starts."""

    workers: int
    address: str


class WorkerReply(Message):
    """To the Question of that number."""

    number: int


class OrderDone(WorkerReply):
    struck: int


class Recalled(WorkerReply):
    requests: list[RecordedRequest] = []


class Resent(WorkerReply):
    pass


class Crashed(Message):
    """A workload, a locustfile or the client raised an exception."""

    error: str
    part: str = "load"


class Plan(Message):
    endpoint: Endpoint
    profile: Profile
    seed: int
    users: int
    timeouts: Timeouts
    workloads: list[WorkloadChoice]
    socket_faults: list[SocketPlan] = []
    extra_body: dict[str, Any] = {}
    plugins: list[str] = []
    buttons: list[Button] = []
    # Added to each worker's number, so that a resumed run sends new requests.
    first_worker: int = 0
    # Users send nothing; only a Resend does.
    is_replay: bool = False


class NewHeaders(Message):
    """The API key has changed."""

    headers: dict[str, str]


class Question(Message):
    """Every worker gives a WorkerReply."""

    number: int


class Order(Question):
    """Do this to every open request, or to those that are named."""

    fault: str
    act: Act
    seconds: float
    names: list[str] | None = None


class Recall(Question):
    """For the requests that were in flight from `oldest` to `youngest` seconds ago."""

    oldest: float
    youngest: float
    most: int
    most_bytes: int
    # These too, with their sessions.
    names: list[str] = []


class Resend(Question):
    requests: list[RecordedRequest]
    # The flight recorder then has every reply whole, and not just the start of a failed one.
    keeps_replies: bool = False


class Pace(Message):
    """How much load to send. `users=None` leaves the number to Locust."""

    number: int
    users: int | None
    rate: float | None = None
    abandon_in_flight: bool = False
    # This worker's place among those that send, by which they share out a list of inputs.
    rank: int = 0
    workers: int = 1
    # The edges that are known to take the server down.
    fatal_edges: tuple[str, ...] = ()


class FailureRow(Struct, array_like=True):
    name: str
    message: str
    count: int


class Failures(Message):
    """For Locust's tables. Only the controller knows which requests have an excuse."""

    # By workload, since the last such message.
    requests: list[FailureRow]
    # All that fail the run by now.
    findings: list[FailureRow]


class Viewed(Message):
    """When asked, and once more at the end."""

    view: RunView


class Concluded(Message):
    assessment: Assessment
    folder: str
    # The path of the page, if it was written.
    report: str | None


class NotStarted(Message):
    """Bad usage, or a server that never came up."""

    error: str


AnyReply = OrderDone | Recalled | Resent
PageRequest = FireAsked | ViewAsked
ToController = Begin | Batch | StopAsked | PageRequest | WorkerList | Gathering | AnyReply | Crashed
AnyQuestion = Order | Recall | Resend
ToLoad = Plan | Pace | NewHeaders | AnyQuestion | Failures | Viewed | Concluded | NotStarted
Incoming = TypeVar("Incoming")

_encoder = msgspec.json.Encoder(enc_hook=to_plain)


def encode(message: Message) -> bytes:
    return _encoder.encode(message) + b"\n"


class Inbox(Generic[Incoming]):
    """Turns received bytes, split anywhere, into messages."""

    def __init__(self, decoder: "msgspec.json.Decoder[Incoming]") -> None:
        self._decoder = decoder
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[Incoming]:
        self._partial += data
        if b"\n" not in data:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [self._decoder.decode(line) for line in lines]


def controller_inbox() -> Inbox[ToController]:
    return Inbox(msgspec.json.Decoder(ToController, dec_hook=from_plain))


def load_inbox() -> Inbox[ToLoad]:
    return Inbox(msgspec.json.Decoder(ToLoad, dec_hook=from_plain))
