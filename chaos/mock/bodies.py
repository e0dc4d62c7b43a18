"""Request bodies, with the ranges that vLLM accepts. Unknown fields are ignored, as there."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from chaos.mock.events import Json
from chaos.mock.refusal import RefusalError
from chaos.mock.tokens import VOCABULARY_SIZE

MAX_CHOICES = 128
_LONG = 2**63 - 1
TokenId = Annotated[int, Meta(ge=0, lt=VOCABULARY_SIZE)]
NonEmpty = Annotated[str, Meta(min_length=1)]
Stop = Annotated[str, Meta(min_length=1, max_length=4096)]
NonNegative = Annotated[int, Meta(ge=0, le=_LONG)]
CountOrAll = Annotated[int, Meta(ge=-1, le=_LONG)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
ToolMode = Literal["none", "auto", "required"]


class StreamOptions(Struct):
    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class StructuredOutputs(Struct):
    json: str | Json | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json | None = None
    schema: Json | None = None  # Responses has it one level higher.


class Body(Struct, kw_only=True):
    """The fields that all three APIs share."""

    model: str | None = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    request_id: str | None = None
    cache_salt: str | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] | None = 1
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: CountOrAll | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    seed: Annotated[int, Meta(ge=-_LONG - 1, le=_LONG)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=1e308)] | None = None
    logit_bias: dict[TokenId, float] | None = None
    allowed_token_ids: Annotated[list[TokenId], Meta(min_length=1)] | None = None
    bad_words: list[NonEmpty] | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=256)] | None = None
    stop_token_ids: list[TokenId] | None = None
    include_stop_str_in_output: bool = False
    max_tokens: NonNegative | None = None
    min_tokens: NonNegative = 0
    ignore_eos: bool = False
    echo: bool | None = False
    prompt_logprobs: CountOrAll | None = None
    return_token_ids: bool | None = False
    truncate_prompt_tokens: CountOrAll | None = None
    response_format: Format | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: str | Json | None = None
    guided_regex: str | None = None
    guided_choice: list[str] | None = None
    guided_grammar: str | None = None


class FunctionSpec(Struct):
    name: NonEmpty
    parameters: Json | None = None
    strict: bool | None = None


class Tool(Struct):
    function: FunctionSpec
    type: Literal["function"] = "function"


class ImageUrl(Struct):
    url: str


class ContentPart(Struct):
    type: Literal["text", "input_text", "output_text", "reasoning_text", "image_url"]
    text: str = ""
    image_url: ImageUrl | None = None


class ChatTurn(Struct):
    role: str
    content: str | list[ContentPart] | None = None
    tool_calls: list[Json] | None = None


class ChatBody(Body, kw_only=True):
    messages: Annotated[list[ChatTurn], Meta(min_length=1)]
    max_completion_tokens: NonNegative | None = None
    logprobs: bool | None = False
    top_logprobs: CountOrAll | None = 0
    tools: Annotated[list[Tool], Meta(min_length=1)] | None = None
    tool_choice: ToolMode | Tool | None = None
    parallel_tool_calls: bool | None = True
    reasoning_effort: str | None = None


class CompletionBody(Body, kw_only=True):
    prompt: str | Annotated[list[Any], Meta(min_length=1)]
    logprobs: CountOrAll | None = None
    suffix: str | None = None


class InputItem(Struct):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: str = "assistant"
    content: str | list[ContentPart] | None = None
    arguments: str = ""
    output: str | list[ContentPart] = ""


class TextOptions(Struct):
    format: Format | None = None


class ResponsesBody(Body, kw_only=True):
    input: str | Annotated[list[InputItem], Meta(min_length=1)]
    instructions: str | None = None
    max_output_tokens: NonNegative | None = None
    include: list[str] | None = None
    top_logprobs: NonNegative | None = None
    tools: list[Json] | None = None
    tool_choice: ToolMode | FunctionSpec | None = None
    parallel_tool_calls: bool | None = True
    reasoning: dict[str, str | None] | None = None
    text: TextOptions | None = None
    previous_response_id: str | None = None
    store: bool | None = True
    background: bool | None = False


T = TypeVar("T")


def decode(data: bytes | bytearray | str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind, strict=False)
    except msgspec.ValidationError as error:
        place = re.search(r"`\$\.(\w+)", str(error))
        raise RefusalError(f"1 validation error:\n  {error}", place[1] if place else None) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RefusalError(f"JSON decode error: {error}") from None


def convert(value: object, kind: type[T], param: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise RefusalError(f"1 validation error:\n  {param}: {error}", param) from None


def prompts_in(given: str | list[Any], param: str) -> list[str] | list[list[int]]:
    if isinstance(given, str):
        return [given]
    if isinstance(given[0], str):
        return convert(given, list[str], param)
    return convert(given if isinstance(given[0], list) else [given], list[list[TokenId]], param)


def text_of(content: str | list[ContentPart] | None) -> str:
    return "\n".join(part.text for part in content) if isinstance(content, list) else content or ""
