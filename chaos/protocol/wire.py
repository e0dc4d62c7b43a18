"""The JSON of chat and completions: only the fields that are checked; the rest is skipped."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

Integer = Annotated[int, Meta(ge=-(2**62), le=2**62)]


class Alternative(Struct, gc=False):
    logprob: float | None  # vLLM writes NaN as null


class Token(Struct, gc=False):
    token: str
    logprob: float | None
    top_logprobs: list[Alternative] | None = None


class Logprobs(Struct, gc=False):
    """Chat fills `content`, as llama.cpp does for completions too. Others fill the columns."""

    content: list[Token] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class Call(Struct, gc=False):
    index: Integer | None = None
    id: str | None = None
    type: str | None = None
    function: Function | None = None


class ChatMessage(Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None


class Part(Struct, gc=False):
    """What one event says about one choice."""

    index: Integer
    delta: ChatMessage | None = None
    message: ChatMessage | None = None
    text: str | None = None
    logprobs: Logprobs | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None
    stop_reason: Any = None
    # Completions has these two in each choice, and chat in the chunk.
    prompt_token_ids: list[int] | None = None
    prompt_logprobs: Raw = Raw()


class Counts(Struct, gc=False):
    prompt_tokens: Integer
    total_tokens: Integer
    completion_tokens: Integer = 0


class Chunk(Struct, gc=False):
    id: str
    choices: list[Part]
    usage: Counts | None = None
    error: Any = None
    timings: Any = None  # only llama.cpp sends these
    prompt_token_ids: list[int] | None = None
    prompt_logprobs: Raw = Raw()


class TextDelta(ChatMessage):
    content: Annotated[str, Meta(min_length=1)]
    reasoning: None = None
    reasoning_content: None = None
    tool_calls: None = None


class TextLogprobs(Logprobs):
    content: list[Token]


class TextPart(Part):
    index: Literal[0]
    delta: TextDelta
    logprobs: TextLogprobs | None = None
    finish_reason: None = None


class TextChunk(Chunk):
    """A chat chunk that adds text to the first choice and says nothing else. No other fits."""

    choices: tuple[TextPart]  # type: ignore[assignment]
    usage: None = None
    error: None = None
    timings: None = None
