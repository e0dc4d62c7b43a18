"""What an answer is made of on its way to the wire."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, TypeAlias

import msgspec


class Signal(Enum):
    STEP = auto()  # Wait for the engine's next step.
    CUT = auto()  # Close the connection where it is.


STEP = Signal.STEP
CUT = Signal.CUT
DONE = b"data: [DONE]\n\n"

Json: TypeAlias = dict[str, Any]
# Bytes go out as they are. An answer that is not streamed is steps, then its body.
WireEvent: TypeAlias = Json | bytes | Signal
Events: TypeAlias = Iterator[WireEvent]

encode = msgspec.json.Encoder().encode


def frame(event: Json) -> bytes:
    if "type" in event:
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))
    return b"data: %b\n\n" % encode(event)


def editable(events: Events) -> Events:
    """The same events as plain data, with nothing shared or already encoded."""
    for event in events:
        yield msgspec.json.decode(encode(event)) if isinstance(event, dict) else event
