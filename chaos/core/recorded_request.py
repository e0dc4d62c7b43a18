"""A request as the flight recorder keeps it: enough to send it again, at the same moment."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Act = Literal["fin", "rst", "half-close", "slow-read", "stop-reading", "trickle"]
Phase = Literal[
    "upload", "submit", "queued", "first-token", "token", "tool-call", "before-end", "waiting"
]
LEAVING_ACTS: tuple[Act, ...] = ("fin", "rst", "half-close")
# The workload of the controller's own requests.
OWN_REQUESTS = "tester"
Seconds = Annotated[float, Meta(ge=0, le=1e6)]
Method = Literal["GET", "POST"]


def is_plain_id(text: str) -> bool:
    """Whether a server's id can stand in a path and in JSON as it is."""
    return bool(re.fullmatch(r"[\w=-]{1,1000}", text, re.ASCII))


class SocketFaultSpec(Struct, frozen=True, omit_defaults=True):
    """What we did to a request's socket, and at what point."""

    fault: str
    act: Act
    phase: Phase
    seconds: Seconds = 0.0
    # For the phases that are counted in tokens, and for those that are a wait after submitting.
    token: int = 0
    delay: Seconds | None = None


class RecordedRequest(Struct, omit_defaults=True):
    # SEED-WORKER-SESSION-TURN. The turns of a session go one after the other.
    name: str
    workload: str
    path: Annotated[str, Meta(pattern=r"\A/[!-~]*\Z")]
    # As text, since JSON libraries refuse or alter some of the values that we send on purpose.
    body: str
    started: float
    # None while it is in flight.
    ended: float | None = None
    # The workload's own, never the API key.
    headers: dict[str, str] = {}
    socket_fault: SocketFaultSpec | None = field(default=None, name="strike")
    invites_refusal: bool = False
    is_invalid: bool = False
    edge: str = ""
    has_unknown_reply: bool = False
    # The X-Request-Id that it carried, of which vLLM makes its own id.
    request_id: str = ""
    # What became of it, and for one that went wrong, the evidence and the start of the response.
    symptom: str = ""
    # Every way in which it failed.
    symptoms: list[str] = []
    evidence: list[str] = []
    response: str = ""
    # The finding is about it, or the server's own dump names it.
    is_offender: bool = False
    is_in_dump: bool = False
    # The body of a GET holds the parameters of its query.
    method: Method = "POST"
    # The id of the session's latest reply. A replay puts its own in the path and the body.
    previous_id: str = ""

    @property
    def session(self) -> str:
        return self.name.rpartition("-")[0]
