"""/v1/messages and /v1/messages/count_tokens."""

from collections.abc import Iterator
from secrets import token_hex
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from chaos.mock.bodies import Body, FunctionSpec, NonEmpty, NonNegative, Stop, ToolMode
from chaos.mock.chat import render
from chaos.mock.choice import GeneratedChoice
from chaos.mock.events import STEP, Events, Json, encode
from chaos.mock.generation import Generation, Prompt
from chaos.mock.options import MockOptions
from chaos.mock.refusal import RefusalError, require
from chaos.mock.tokens import SpelledToken
from chaos.mock.tools import Toolbox

# For each kind of token: its block, its delta, and the field that holds its text.
_KINDS = {
    "content": ("text", "text_delta", "text"),
    "reasoning": ("thinking", "thinking_delta", "thinking"),
    "arguments": ("tool_use", "input_json_delta", "partial_json"),
}
_ERROR_TYPES = {404: "not_found_error", 500: "api_error", 503: "overloaded_error"}


class InputBlock(Struct):
    type: Literal["text", "thinking", "tool_use", "tool_result"]
    text: str = ""
    input: Json | None = None
    content: str | list[Json] = ""


class MessagesTurn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[InputBlock]


class MessagesTool(Struct):
    name: NonEmpty
    input_schema: Json
    strict: bool | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: NonNegative = 0


class MessagesBody(Body, kw_only=True):
    messages: Annotated[list[MessagesTurn], Meta(min_length=1)]
    system: str | list[InputBlock] | None = None
    stop_sequences: list[Stop] | None = None
    tools: list[MessagesTool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None


def error_body(error: RefusalError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": error.body()["error"]["message"]}}


def accept(
    body: MessagesBody, request_id: str | None, options: MockOptions
) -> tuple[Generation, Events]:
    require(body.max_tokens is not None, "1 validation error:\n  max_tokens: Field required")
    thinking = body.thinking or Thinking("disabled")
    fits = thinking.type != "enabled" or 1024 <= thinking.budget_tokens < (body.max_tokens or 0)
    require(fits, "thinking.budget_tokens must be at least 1024, and less than max_tokens")
    body.n, body.stream_options, body.stop = 1, None, body.stop_sequences
    toolbox = _toolbox(body)
    toolbox.check(options)
    generation = Generation(
        "messages",
        f"chatcmpl-{request_id or token_hex(8)}",
        options,
        body,
        [_prompt(body, options)],
        body.max_tokens,
        None,
        toolbox,
        reasons=thinking.type != "disabled",
    )
    events = _events(generation)
    return generation, events if body.stream else _whole(events)


def count(body: MessagesBody, options: MockOptions) -> Json:
    return {"input_tokens": len(_prompt(body, options).names)}


def _prompt(body: MessagesBody, options: MockOptions) -> Prompt:
    turns = [("system", _text(body.system))] if body.system else []
    turns += [(message.role, _text(message.content)) for message in body.messages]
    return render(turns, body, options)


def _text(content: str | list[InputBlock]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(
        block.text or encode(block.input or block.content).decode() for block in content
    )


def _toolbox(body: MessagesBody) -> Toolbox:
    functions = [
        FunctionSpec(tool.name, tool.input_schema, tool.strict) for tool in body.tools or ()
    ]
    asked = body.tool_choice or ToolChoice("auto" if functions else "none")
    modes: dict[str, ToolMode] = {"auto": "auto", "any": "required", "none": "none"}
    last = body.messages[-1].content
    return Toolbox(
        functions,
        modes.get(asked.type) or FunctionSpec(asked.name),
        parallel=not asked.disable_parallel_tool_use,
        has_result=isinstance(last, list) and any(block.type == "tool_result" for block in last),
    )


class _Blocks:
    def __init__(self, choice: GeneratedChoice) -> None:
        self.has_call = False
        self._choice = choice
        self._index = -1
        self._open = ""

    def add(self, token: SpelledToken) -> Iterator[Json]:
        if token.kind == "call":
            call, self.has_call = self._choice.answer.calls[token.call], True
            yield from self._start("tool_use", id=call.id, name=call.function.name, input={})
        elif token.text:
            block, delta, field = _KINDS[token.kind]
            if self._open != block:
                yield from self._start(block, **{field: ""})
            yield self._event("delta", delta={"type": delta, field: token.text})

    def stop(self) -> Iterator[Json]:
        if self._open == "thinking":
            yield self._event(
                "delta", delta={"type": "signature_delta", "signature": token_hex(16)}
            )
        if self._open:
            yield self._event("stop")
        self._open = ""

    def _start(self, kind: str, **fields: object) -> Iterator[Json]:
        yield from self.stop()
        self._index, self._open = self._index + 1, kind
        yield self._event("start", content_block={"type": kind, **fields})

    def _event(self, step: str, **fields: object) -> Json:
        return {"type": f"content_block_{step}", "index": self._index, **fields}


def _events(generation: Generation) -> Events:
    [choice] = generation.choices
    blocks, usage = _Blocks(choice), {"input_tokens": generation.prompt_tokens, "output_tokens": 0}
    message = {"id": generation.id, "type": "message", "role": "assistant", "content": []}
    yield STEP
    yield {
        "type": "message_start",
        "message": message | {"model": generation.options.model, "usage": usage},
    }
    for [(_, taken)] in generation.steps():
        for token in taken:
            yield from blocks.add(token)
        if generation.unfinished:
            yield STEP
    yield from blocks.stop()
    stop = choice.stop_reason if isinstance(choice.stop_reason, str) else None
    by_itself = "stop_sequence" if stop else "tool_use" if blocks.has_call else "end_turn"
    reason = {"length": "max_tokens", "stop": by_itself}.get(choice.finish_reason)
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": reason, "stop_sequence": stop},
        "usage": usage | {"output_tokens": choice.count},
    }
    yield {"type": "message_stop"}


def _whole(events: Events) -> Events:
    message: Json = {}
    blocks: list[Json] = []
    for event in events:
        if not isinstance(event, dict):
            yield event
        elif "content_block" in event:
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            (_, (field, piece)) = event["delta"].items()
            blocks[-1][field] = blocks[-1].get(field, "") + piece
        else:
            message |= event.get("message", {}) | event.get("delta", {})
            message["usage"] = event.get("usage") or message["usage"]
    yield message | {"content": list(filter(_with_input, blocks))}


def _with_input(block: Json) -> bool:
    """A call that was cut short is left out."""
    if block["type"] == "tool_use":
        try:
            block["input"] = msgspec.json.decode(block.pop("partial_json", ""))
        except msgspec.DecodeError:
            return False
    return True
