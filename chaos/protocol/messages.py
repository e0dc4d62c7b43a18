"""The endpoints /v1/messages and /v1/messages/count_tokens, which follow Anthropic's API."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from msgspec.json import Decoder
from msgspec.structs import replace

from chaos.protocol.api import NOT_OFFERED, Api, FeatureProbe, Json
from chaos.protocol.errors import error_in
from chaos.protocol.messages_blocks import Blocks
from chaos.protocol.messages_wire import (
    Delta,
    MessagesEvent,
    MessagesReply,
    MessagesUsage,
    TokenCount,
)
from chaos.protocol.model import Answer, Choice, ServerError, Traits, Usage
from chaos.protocol.reader import Reader
from chaos.protocol.request import mapping, sequence, whole
from chaos.protocol.tool_rules import ToolRules
from chaos.protocol.usage import check_generated, check_sum
from chaos.protocol.violations import quote

# The API allows no smaller budget for thinking, and wants `max_tokens` to be larger.
LEAST_THINKING = 1024
_EVENT, _MESSAGE, _COUNT = Decoder(MessagesEvent), Decoder(MessagesReply), Decoder(TokenCount)
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
    # The API has no word for it, so this is how vLLM ends a request that it aborts.
    None: "abort",
}
_OWN_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")
_OWN_FIELDS = ("system", "stop_sequences", "thinking", "output_config")
# An error event has no status, only a type that stands for one.
_STATUSES = {
    "invalid_request_error": 400,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "overloaded_error": 503,
}


class MessagesReader(Reader):
    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        super().__init__(body, traits)
        self._tools = ToolRules(_tools_as_in_chat(body), traits, self._flags)
        self._max_tokens = whole(body.get("max_tokens"))
        self._stops = sequence(body.get("stop_sequences"))
        self._blocks = Blocks(self._flags)
        self._ending: Delta | None = None
        self._prompt_tokens: int | None = None
        self._output_tokens: int | None = None

    @property
    def in_tool_call(self) -> bool:
        return not self.done and "tool_use" in self._blocks.unstopped()

    def answer(self) -> Answer:
        blocks, prompt, output = self._blocks, self._prompt_tokens, self._output_tokens
        reason = _FINISH_REASONS.get(self._ending.stop_reason) if self._ending else None
        choice = Choice(blocks.text("text"), blocks.text("thinking"), blocks.calls(), reason)
        return Answer([choice], None if prompt is None or output is None else Usage(prompt, output))

    def _take_done_marker(self) -> None:
        """This API has no [DONE], but older releases and some gateways add one."""

    def _fail(self, error: ServerError | None) -> None:
        super()._fail(error and replace(error, code=error.code or _STATUSES.get(error.type)))

    def _take(self, data: bytes, name: bytes) -> None:
        if not self._streamed:
            self._take_body(data)
            return
        event = self._decode(_EVENT, data)
        if event is None or event.type == "ping":
            return
        if event.type == "error":
            self._fail(error_in(data))
            return
        # Anthropic's SDKs skip an event that has no name.
        if name != event.type.encode():
            sentence = f"{quote(event.type)} is named {quote(name.decode(errors='replace'))}."
            self._flags.add("messages-events", "name-differs-from-type", sentence)
        if self.done:
            self._flag("event-after-stop", f"{quote(event.type)} follows message_stop.")
        elif (event.type == "message_start") != (self.response_id is None):
            detail = "start-not-first" if self.response_id is None else "started-again"
            self._flag(detail, f"Event {self.chunks} is {quote(event.type)}.")
            self.response_id = self.response_id or ""
        elif self._ending and event.type.startswith("content_block_"):
            self._flag("block-after-end", f"{quote(event.type)} follows message_delta.")
        else:
            self._take_event(event, len(data))

    def _take_event(self, event: MessagesEvent, size: int) -> None:
        match event:
            case MessagesEvent(type="message_start", message=MessagesReply() as message):
                self._take_message(message)
            case MessagesEvent(type="content_block_start", index=int(at)) if (
                block := event.content_block
            ):
                self._room -= size + self._blocks.start(at, block)
                if block.name or block.text or block.thinking:
                    self.token_times.append(self._now)
            case MessagesEvent(type="content_block_delta", index=int(at), delta=Delta() as delta):
                if added := self._blocks.fill(at, delta):
                    self._room -= added
                    self.token_times.append(self._now)
            case MessagesEvent(type="content_block_stop", index=int(at)):
                self._blocks.stop(at)
            case MessagesEvent(type="message_delta", delta=Delta() as delta):
                # There may be several, of which the later ones only bring the usage up to date.
                self._ending = delta if delta.stop_reason or not self._ending else self._ending
                self._take_usage(event.usage)
            case MessagesEvent(type="message_stop"):
                self.done = True
            case _ if event.type.startswith(("message_", "content_block_")):
                sentence = f"{quote(event.type)} is without its content."
                self._flags.damage("chunk-shape", "content-missing", sentence)

    def _take_body(self, data: bytes) -> None:
        if message := self._decode(_MESSAGE, data):
            self._take_message(message)
            self._take_usage(message.usage)
            self._ending = Delta(
                stop_reason=message.stop_reason, stop_sequence=message.stop_sequence
            )
            self.token_times.append(self._now)

    def _take_message(self, message: MessagesReply) -> None:
        self._take_id(message.id)
        self._blocks.take_whole(message.content)
        self._prompt_tokens = message.usage.prompt_tokens if message.usage else None

    def _take_usage(self, counts: MessagesUsage | None) -> None:
        if counts is None:
            return
        # A gateway may know the count only at the end, or only at the start, and send 0 otherwise.
        first, last = self._prompt_tokens, counts.prompt_tokens
        if first and last and first != last:
            sentence = f"The prompt has {first} tokens at the start and {last} at the end."
            self._flags.add("usage", "prompt-tokens-changed", sentence)
        self._prompt_tokens, self._output_tokens = last or first, counts.output_tokens

    def _check_whole(self) -> None:
        if not self.done:
            self._flag("stop-missing", f"The stream ends after {self.chunks} events.")
        elif unstopped := self._blocks.unstopped():
            self._flag("block-not-stopped", f"A {quote(unstopped[0])} block never stops.")
        elif self._ending is None:
            self._flag("message-delta-missing", "The stream stops with no message_delta.")
        elif self._ending.stop_reason is not None:
            answer = self.answer()
            self._check_ending(self._ending, answer.choices[0])
            self._check_usage(answer)

    def _check_ending(self, ending: Delta, choice: Choice) -> None:
        reason, flags = ending.stop_reason, self._flags
        if reason not in _FINISH_REASONS:
            flags.add("finish-reason", "unknown", f"The stop reason is {quote(reason)}.")
        elif reason == "stop_sequence" and ending.stop_sequence not in self._stops:
            sentence = f"It stopped at {quote(ending.stop_sequence)}, which was not asked for."
            flags.add("finish-reason", "unknown-stop-sequence", sentence)
        elif reason == "end_turn" and choice.tool_calls:
            sentence = "The stop reason is end_turn, so an agent does not run the message's call."
            flags.add("finish-reason", "end-turn-despite-calls", sentence)
        if reason == "tool_use" and not choice.tool_calls:
            flags.add("tool-calls", "finish-without-calls", "It stops for tool_use and has none.")
        else:
            # Older releases say end_turn at a stop sequence too.
            ended_by_itself = reason in ("end_turn", "tool_use") and not self._stops
            self._tools.check(choice, ended_by_itself)

    def _check_usage(self, answer: Answer) -> None:
        choice, usage = answer.choices[0], answer.usage
        if not (usage and usage.prompt_tokens):
            self._flags.add("usage", "missing", "The message lacks its input or output tokens.")
            return
        prompt, made = usage.prompt_tokens, usage.completion_tokens
        check_sum(self._flags, prompt, made, prompt + made)
        has_output = bool(choice.text or choice.reasoning or choice.tool_calls)
        check_generated(self._flags, made, self._max_tokens, has_output)

    def _flag(self, detail: str, sentence: str) -> None:
        if self.error is None:
            self._flags.unless_damaged("messages-events", detail, sentence)


def _tools_as_in_chat(body: Mapping[str, Any]) -> Json:
    tools = [
        {"type": "function" if "input_schema" in tool else "built-in"}
        | {"function": {**tool, "parameters": tool.get("input_schema")}}
        for tool in map(mapping, sequence(body.get("tools")))
    ]
    choice = mapping(body.get("tool_choice"))
    mode = choice.get("type")
    return {
        "tools": tools,
        "tool_choice": choice if mode == "tool" else "required" if mode == "any" else mode,
        "parallel_tool_calls": choice.get("disable_parallel_tool_use") is not True,
    }


class CountReader(Reader):
    """It notes no token, since a server whose engine hangs still counts."""

    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        super().__init__({}, traits)
        self._usage: Usage | None = None

    def answer(self) -> Answer:
        return Answer(usage=self._usage)

    def _take(self, data: bytes, name: bytes) -> None:
        if count := self._decode(_COUNT, data):
            self._usage = Usage(count.input_tokens, 0)
            if count.input_tokens <= 0:
                self._flags.add("usage", "no-tokens", f"It counts {count.input_tokens} tokens.")


class MessagesApi(Api):
    name = "messages"
    summary = "Anthropic's Messages."
    path = "/v1/messages"
    reader = MessagesReader
    reply_shape = "message"
    prompt_fields = ("messages",)
    budget_fields = ("max_tokens",)
    needs_budget = True

    def prompt(self, text: str) -> Json:
        return {"messages": [{"role": "user", "content": text}]}

    def fit(self, body: Mapping[str, Any]) -> int:
        """A body that chat takes as it is counts as chat's."""
        contents = (mapping(message).get("content") for message in sequence(body.get("messages")))
        blocks = [mapping(block) for content in contents for block in sequence(content)]
        is_own = (
            any(block.get("type") in _OWN_BLOCKS or "source" in block for block in blocks)
            or any("input_schema" in mapping(tool) for tool in sequence(body.get("tools")))
            # A training set may have "system" beside its messages too.
            or ("max_tokens" in body and any(name in body for name in _OWN_FIELDS))
        )
        return 2 * ("messages" in body and is_own)

    def may_be_silent(self, body: Mapping[str, Any]) -> bool:
        return (
            super().may_be_silent(body) or mapping(body.get("thinking")).get("display") == "omitted"
        )

    def probes(self) -> Iterator[FeatureProbe]:
        remedy = f"Use a newer vLLM with a --chat-template, and expose {self.path}."
        yield FeatureProbe(self.name, self.path, remedy=remedy)
        probe = partial(FeatureProbe, path=self.path, remedy=NOT_OFFERED)
        yield probe(
            "messages-thinking",
            body=self.prompt("What is 17 times 23?") | {"thinking": {"type": "adaptive"}},
            needs=(self.name,),
            shows=lambda choice: choice.reasoning,
            tokens=64,
        )
        yield probe(
            "messages-thinking-budget",
            body={
                "thinking": {"type": "enabled", "budget_tokens": LEAST_THINKING},
                "max_tokens": LEAST_THINKING + 1,
                "stop_sequences": [" ", "\n", "e"],
            },
            needs=("messages-thinking",),
            # A server that refuses a budget, in whatever words, still thinks without one.
            shows=lambda _: True,
            remedy="",
        )


class CountTokensApi(Api):
    name = "count-tokens"
    summary = "Anthropic's count of a prompt's tokens."
    path = "/v1/messages/count_tokens"
    reader = CountReader
    reply_shape = "message"
    prompt_fields = ("messages",)

    def prompt(self, text: str) -> Json:
        return MessagesApi().prompt(text)

    def fit(self, body: Mapping[str, Any]) -> int:
        return 0

    def may_be_silent(self, body: Mapping[str, Any]) -> bool:
        return False

    def probes(self) -> Iterator[FeatureProbe]:
        remedy = f"Use a newer vLLM, and expose {self.path}."
        yield FeatureProbe(self.name, self.path, remedy=remedy, needs=(MessagesApi.name,))
