"""The messages between the conductor and the load, one JSON document a line."""

from typing import Generic, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from chaos.histogram import Histogram
from chaos.options import Options
from chaos.protocol import ServerError, Traits, Violation
from chaos.scenario import Timeouts, WorkloadChoice, from_plain, to_plain

Act = Literal["fin", "rst", "half-close", "slow-read", "stop-reading", "trickle"]
Phase = Literal[
    "upload", "submit", "queued", "first-token", "token", "tool-call", "before-end", "waiting"
]
End = Literal[
    "complete",  # the whole response arrived
    "dropped",  # a socket fault left on purpose
    "interrupted",  # the run ended first
    "oversized",  # the reader refused to go on
    "cut",  # the connection ended inside the response
    "refused",  # nothing listens
    "unreachable",  # no connection, for any other reason
    "no-first-token",
    "stalled",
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
    violations: list[Violation] = []
    chunks: int = 0
    socket_fault: str | None = None
    invites_refusal: bool = False
    exercised: bool = False
    # The start of the request, kept only when something went wrong.
    sent: str = ""


class Button(Struct, frozen=True):
    """A fault that Locust's web UI offers."""

    fault: str
    summary: str
    lethal: bool


class Message(Struct, tag=True, omit_defaults=True):
    pass


class Begin(Message):
    """Locust's options, when Locust is the one that starts the conductor."""

    options: Options


class Batch(Message):
    sent_at: float
    attempts: list[Attempt] = []
    in_flight: int = 0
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


class OrderDone(Message):
    number: int
    struck: int


class Crashed(Message):
    """A workload or the client raised an exception."""

    error: str


class Plan(Message):
    endpoint: Endpoint
    profile: Profile
    seed: int
    users: int
    timeouts: Timeouts
    workloads: list[WorkloadChoice]
    socket_faults: list[SocketPlan] = []
    extra_body: dict[str, object] = {}
    plugins: list[str] = []
    buttons: list[Button] = []


class Order(Message):
    """Do this to every open request."""

    number: int
    fault: str
    act: Act
    seconds: float


class Pace(Message):
    """How much load to send. `users=None` leaves the number to Locust."""

    number: int
    users: int | None
    rate: float | None = None
    abandon_in_flight: bool = False


class Notice(Message):
    """A line for Locust's log, which its web UI shows."""

    text: str
    is_error: bool = False


ToConductor = Begin | Batch | StopAsked | FireAsked | OrderDone | Crashed
ToLoad = Plan | Pace | Order | Notice
Incoming = TypeVar("Incoming")

_encoder = msgspec.json.Encoder(enc_hook=to_plain)


def encode(message: Message) -> bytes:
    return _encoder.encode(message) + b"\n"


class Inbox(Generic[Incoming]):
    """Turns received bytes, split anywhere, into messages."""

    def __init__(self, decoder: "msgspec.json.Decoder[Incoming]") -> None:
        self._decoder = decoder
        self._partial = b""

    def feed(self, data: bytes) -> list[Incoming]:
        *lines, self._partial = (self._partial + data).split(b"\n")
        return [self._decoder.decode(line) for line in lines]


def conductor_inbox() -> Inbox[ToConductor]:
    return Inbox(msgspec.json.Decoder(ToConductor, dec_hook=from_plain))


def load_inbox() -> Inbox[ToLoad]:
    return Inbox(msgspec.json.Decoder(ToLoad, dec_hook=from_plain))
