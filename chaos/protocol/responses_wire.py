"""The JSON of the Responses API: only the fields that are checked; the rest is skipped."""

from typing import Any

from msgspec import Struct

from chaos.protocol.wire import Integer, Token


class Content(Struct, gc=False):
    text: str | None = None
    logprobs: list[Token] | None = None


class Item(Struct, gc=False):
    type: str
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None  # a string for a function, an object for some built-in tools
    content: list[Content] | None = None
    summary: list[Content] | None = None

    def body(self) -> str:
        """What this item's deltas add up to."""
        if isinstance(self.arguments, str):
            return self.arguments
        return "".join(part.text or "" for part in self.content or self.summary or ())


class ResponsesUsage(Struct, gc=False):
    input_tokens: Integer
    output_tokens: Integer
    total_tokens: Integer


class ResponsesReply(Struct, gc=False):
    id: str
    status: str | None = None
    output: list[Item] | None = None
    usage: ResponsesUsage | None = None
    error: Any = None


class ResponsesEvent(Struct, gc=False):
    type: str
    sequence_number: Integer | None = None
    response: ResponsesReply | None = None
    item: Item | None = None
    item_id: str | None = None
    output_index: Integer | None = None
    content_index: Integer | None = None
    summary_index: Integer | None = None
    delta: Any = None
    logprobs: list[Token] | None = None
    # A ".done" event repeats the sum of its deltas in one of these.
    text: Any = None
    arguments: Any = None
    code: Any = None
    input: Any = None
    refusal: Any = None
