"""What the driver tells the controller. Times are `time.monotonic()`, which a host shares."""

import msgspec
from msgspec import Struct

from chaos.wire import Inbox


class Report(Struct, tag=True):
    pass


class Ready(Report):
    model: str
    version: str | None
    context_length: int


class Beat(Report):
    """The engine does not say that it has errored."""

    # When each call that is under way last got an output.
    progress: dict[str, float]


class Died(Report):
    error: str


class Called(Report):
    id: str
    started: float
    ended: float
    token_times: list[float]
    # The caller cancelled or closed it.
    left: bool
    is_dead: bool
    # The type and message of what it raised.
    error: tuple[str, str] | None = None
    text: str = ""
    tokens: int = 0
    finished: bool = False
    foreign_id: str | None = None


class Rested(Report):
    """A thread's round is over, and so is its event loop, if it had its own."""

    thread: int


AnyReport = Ready | Beat | Died | Called | Rested


def report_inbox() -> Inbox[AnyReport]:
    return Inbox(msgspec.json.Decoder(AnyReport))
