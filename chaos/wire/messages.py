"""The messages between the controller and the load, one JSON document a line."""

from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct, field

from chaos.core.options import Options
from chaos.core.recorded_request import Act, RecordedRequest
from chaos.core.run_view import Assessment, RunView
from chaos.scenario import Timeouts, WorkloadChoice, from_plain, to_plain
from chaos.util.histogram import Histogram
from chaos.wire.attempt import Attempt
from chaos.wire.profile import Endpoint, Profile, SocketPlan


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


class Cue(Struct, frozen=True):
    """The moment at which another request has got so many tokens, or has ended."""

    request: str
    tokens: int


class Resend(Question):
    requests: list[RecordedRequest]
    # The flight recorder then has every reply whole, and not just the start of a failed one.
    keeps_replies: bool = False
    # By name, those that wait for more than their time.
    cues: dict[str, Cue] = {}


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
