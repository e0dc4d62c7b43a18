"""What the tool server and its controller tell each other."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

LEDGER_PATH = "/control/ledger"
ORDER_PATH = "/control/order"
LONGEST_ORDER = 7 * 24 * 3600.0

ToolAct = Literal["behave", "drop", "stall", "delay", "fail"]
OrderSeconds = Annotated[float, Meta(ge=0, le=LONGEST_ORDER)]


class ToolOrder(Struct, frozen=True, forbid_unknown_fields=True):
    """What to do to tool calls. It replaces the order of the same `key`, and `behave` lifts it."""

    key: Annotated[str, Meta(max_length=100)]
    act: ToolAct
    fault: Annotated[str, Meta(max_length=100)] = ""
    # It lapses by itself, so that a controller that is killed leaves a sound server behind.
    lapses_in: OrderSeconds = 0.0
    delay: OrderSeconds = 0.0


class SessionEntry(Struct):
    number: int
    # The id of the Responses request. vLLM's start-up session has none.
    request_id: str
    age: float
    calls: int
    fault: str


class CallEntry(Struct):
    session: int
    request_id: str
    code: str


class Page(Struct):
    """The ledger, as far as it concerns the sessions that were asked about."""

    # Differs after a restart, when every count begins again.
    instance: str
    sessions: int
    calls: int
    open_sessions: int
    oldest_open: list[SessionEntry]
    newest_open: int
    latest_calls: list[CallEntry]
    # How many calls each standing order has struck.
    struck: dict[str, int]
