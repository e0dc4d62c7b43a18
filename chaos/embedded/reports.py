"""What the engine host tells the controller. Times are `time.monotonic()`, which both share."""

import msgspec
from msgspec import Struct

from chaos.wire import Inbox


class HostReport(Struct, tag=True):
    pass


class Ready(HostReport):
    model: str
    version: str | None
    context_length: int


class Beat(HostReport):
    """The engine does not say that it has errored."""

    # When each call that is under way last got an output.
    progress: dict[str, float]


class Died(HostReport):
    error: str


class Called(HostReport):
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


class Rested(HostReport):
    """A thread's round is over, and so is its event loop, if it had its own."""

    thread: int


AnyReport = Ready | Beat | Died | Called | Rested


def report_inbox() -> Inbox[AnyReport]:
    return Inbox(msgspec.json.Decoder(AnyReport))
