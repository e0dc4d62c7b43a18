"""The JSON of Anthropic's Messages API: only the fields that are checked; the rest is skipped."""

from typing import Any

from msgspec import Struct

from chaos.protocol.wire import Integer


class ContentBlock(Struct, gc=False):
    type: str
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: dict[str, Any] | None = None


class MessagesUsage(Struct, gc=False):
    output_tokens: Integer
    # A `message_delta` need not repeat these.
    input_tokens: Integer | None = None
    cache_read_input_tokens: Integer | None = None
    cache_creation_input_tokens: Integer | None = None

    @property
    def prompt_tokens(self) -> int | None:
        """`input_tokens` leaves out those that were read from the cache or written to it."""
        cached = (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        return None if self.input_tokens is None else self.input_tokens + cached


class MessagesReply(Struct, gc=False):
    id: str
    content: list[ContentBlock]
    stop_reason: str | None = None
    stop_sequence: str | None = None
    usage: MessagesUsage | None = None


class Delta(Struct, gc=False):
    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class MessagesEvent(Struct, gc=False):
    type: str
    message: MessagesReply | None = None
    index: Integer | None = None
    content_block: ContentBlock | None = None
    delta: Delta | None = None
    usage: MessagesUsage | None = None


class TokenCount(Struct, gc=False):
    input_tokens: Integer
