"""What the load reports of one request."""

from typing import Literal

from msgspec import Struct

from chaos.protocol import ServerError, Violation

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
    # Under priority scheduling, the lowest goes first.
    priority: int = 0
    # The server ended it early, and said so.
    was_aborted: bool = False
    # Its prompt and answer together, if it had one choice and stated its usage.
    tokens: int = 0
    # By its usage, if it succeeded.
    output_tokens: int = 0
    # Of a stream of plain text: from its first token to its last, and the waits in between.
    stream_seconds: float = 0.0
    stream_gaps: int = 0
    # Of an answer that was not streamed: the wait for it.
    reply_seconds: float = 0.0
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
