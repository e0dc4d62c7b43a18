"""What a reader is told about the server, and what it hands back."""

from msgspec import Struct

MIB = 1024 * 1024


class Limits(Struct, frozen=True):
    """Past any of these a response is refused."""

    event_bytes: int = 32 * MIB  # one event, or one body that is not streamed
    stream_bytes: int = 512 * MIB
    answer_bytes: int = 64 * MIB  # roughly the memory that holds an answer
    json_depth: int = 500


class Traits(Struct, frozen=True):
    """Facts about the server that change what is legal."""

    raw_logits: bool = False  # logprobs are logits, so they may be positive
    strict_tools: bool = True  # a grammar enforces `strict` and forced tool choice
    well_formed_tool_calls: bool = False  # the model never writes a broken call
    exact_logprobs: bool = True  # every token in usage has a logprob
    limits: Limits = Limits()


class Violation(Struct, frozen=True):
    check: str
    detail: str
    evidence: str


class ServerError(Struct, frozen=True):
    code: int | None
    type: str
    message: str


class Usage(Struct, frozen=True):
    prompt_tokens: int
    completion_tokens: int


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Choice(Struct, frozen=True):
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    finish_reason: str | None = None
    tokens: list[str] = []
    # These come only to a request with `return_token_ids`. The logprobs are those of the ids.
    token_ids: list[int] = []
    logprobs: list[float] = []
    prompt_ids: list[int] = []
    # From the prompt's second token on.
    prompt_logprobs: list[float] = []


class Answer(Struct, frozen=True):
    choices: list[Choice] = []
    usage: Usage | None = None
    builtin_calls: int = 0
    # A pooling model's result for each input: an embedding, class probabilities or one score.
    # It is empty for a document that a ranking left out.
    vectors: list[list[float]] = []
    # Where a later request can name the reply, as with a stored Response.
    id: str = ""
    # It was fetched or cancelled, so the server had it in its store.
    is_stored: bool = False
