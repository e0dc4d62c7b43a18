"""The endpoint /v1/responses."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from msgspec.json import Decoder

from chaos.protocol.api import NOT_OFFERED, Api, FeatureProbe, Json
from chaos.protocol.errors import describe_error, error_in
from chaos.protocol.leak import check_leak
from chaos.protocol.logprobs import LogprobChecker
from chaos.protocol.model import Answer, Choice, ToolCall, Traits, Usage
from chaos.protocol.reader import PIECE_BYTES, Reader
from chaos.protocol.request import sequence, shows_reasoning, truth, whole
from chaos.protocol.responses_items import ItemTracker
from chaos.protocol.responses_wire import Item, ResponsesEvent, ResponsesReply
from chaos.protocol.tool_rules import ToolRules
from chaos.protocol.usage import check_generated, check_sum
from chaos.protocol.violations import quote

_EVENT = Decoder(ResponsesEvent)
_RESPONSE = Decoder(ResponsesReply)
_TERMINAL = frozenset({"response.completed", "response.incomplete", "response.failed"})
_BUILTIN_CALLS = frozenset({"code_interpreter_call", "mcp_call", "web_search_call"})
_FINISH_REASONS = {"completed": "stop", "incomplete": "length", "cancelled": "abort"}


class ResponsesReader(Reader):
    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        super().__init__(body, traits)
        self._tools = ToolRules(body, traits, self._flags)
        self._logprobs = LogprobChecker(self._flags, traits, whole(body.get("top_logprobs")))
        self._wants_logprobs = shows_reasoning(body) and (
            "message.output_text.logprobs" in sequence(body.get("include"))
        )
        self._max_tokens = whole(body.get("max_output_tokens"))
        self._background = truth(body.get("background"))
        self._tracker = ItemTracker(self._flags)
        self._tokens: list[str] = []
        self._next_number: int | None = None
        self._final: ResponsesReply | None = None

    @property
    def in_tool_call(self) -> bool:
        return not self.done and any(i.type.endswith("_call") for i in self._tracker.unclosed())

    @property
    def is_pending(self) -> bool:
        status = self._final.status if self._final else None
        return self._background and not self._streamed and status in ("queued", "in_progress")

    def answer(self) -> Answer:
        final, response_id = self._final, self.response_id or ""
        if self.is_pending:
            return Answer(id=response_id)
        items = final.output if final and final.output else self._tracker.items()
        calls = _calls(items)
        reason = _FINISH_REASONS.get(final.status or "") if final else None
        if calls and reason == "stop":
            reason = "tool_calls"
        text, reasoning = _text(items, "message"), _text(items, "reasoning")
        counts = final.usage if final else None
        return Answer(
            [Choice(text, reasoning, calls, reason, self._tokens.copy())],
            Usage(counts.input_tokens, counts.output_tokens) if counts else None,
            # For gpt-oss, the final response lists a call to Python as reasoning.
            max(map(_builtin_calls, (items, self._tracker.items()))),
            id=response_id,
        )

    def _take_done_marker(self) -> None:
        """This API has no [DONE], but some gateways add one."""

    def _take(self, data: bytes, name: bytes) -> None:
        if not self._streamed:
            self._take_body(data)
            return
        event = self._decode(_EVENT, data)
        if event is None:
            return
        if event.type in ("error", "response.error"):
            self._fail(error_in(data) or describe_error({"message": event.type}))
            return
        if self.done:
            self._flag("event-after-terminal", f"{quote(event.type)} follows the terminal event.")
            return
        if event.response is not None:
            self._take_id(event.response.id)
        self._check_order(event, name)
        if event.item is not None or event.item_id is not None or event.output_index is not None:
            self._room -= self._tracker.take(event, len(data))
        if event.type.endswith(".delta") and (event.delta or event.logprobs):
            self.token_times.append(self._now)
            self._room -= PIECE_BYTES
            if event.logprobs:
                self._room -= self._logprobs.take_tokens(event.logprobs, self._tokens)
        elif event.type in _TERMINAL:
            self.done = True
            if event.response is None:
                self._flags.damage("chunk-shape", "content-missing", "The end has no response.")
            else:
                self._take_final(event.response, failed=event.type == "response.failed")

    def _take_body(self, data: bytes) -> None:
        response = self._decode(_RESPONSE, data)
        if response is None:
            return
        self._take_id(response.id)
        self._take_final(response, failed=response.status == "failed")
        for item in response.output or ():
            for part in item.content or ():
                self._logprobs.take_tokens(part.logprobs or [], self._tokens)
        if response.output:
            self.token_times.append(self._now)

    def _take_final(self, response: ResponsesReply, failed: bool) -> None:
        self._final = response
        if failed or response.error:
            self._fail(describe_error({"error": response.error or "The response failed"}))

    def _is_at_start(self) -> bool:
        return self.chunks == 1

    def _check_order(self, event: ResponsesEvent, name: bytes) -> None:
        if (event.type == "response.created") != self._is_at_start() and self.error is None:
            detail = "created-not-first" if self._is_at_start() else "created-again"
            self._flag(detail, f"Event {self.chunks} is {quote(event.type)}.")
        number, due = event.sequence_number, self._next_number
        # Some servers number no events. One that does must number them all.
        if number != due and due is not None and self.error is None:
            detail = "sequence-gap" if number is None or number > due else "sequence-backwards"
            self._flag(detail, f"The sequence number is {number} where {due} is due.")
        self._next_number = None if number is None else number + 1
        if name and name != b"message" and name != event.type.encode():
            sentence = f"An event is named {quote(name.decode(errors='replace'))}."
            self._flags.add("responses-events", "name-differs-from-type", sentence)

    def _check_whole(self) -> None:
        final = self._final
        if final is None:
            self._flag("terminal-missing", f"The stream stops after {self.chunks} events.")
        elif final.status not in _FINISH_REASONS:
            if not self.is_pending:
                self._flag("status-not-final", f"The final status is {quote(final.status)}.")
        elif final.status == "cancelled" and self._background:
            return  # It owes no output and no usage.
        elif not self._streamed or self._check_against_stream(final.output or []):
            self._check_content(final, self.answer())

    def _check_against_stream(self, output: list[Item]) -> bool:
        streamed = self._tracker.items()
        ours, theirs = _text(streamed, "message"), _text(output, "message")
        if unclosed := self._tracker.unclosed():
            self._flag("item-not-closed", f"A {quote(unclosed[0].type)} item is never closed.")
        elif ours != theirs:
            sentence = f"The stream says {quote(ours)} and the final response {quote(theirs)}."
            self._flag("final-text-differs", sentence)
        elif (sent := _calls(streamed)) != (listed := _calls(output)):
            same = [(c.name, c.arguments) for c in sent] == [(c.name, c.arguments) for c in listed]
            sentence = f"The stream has {repr(sent)[:400]}, the end {repr(listed)[:400]}."
            self._flag("final-call-ids-differ" if same else "final-calls-differ", sentence)
        return not self._flags.damaged

    def _check_content(self, final: ResponsesReply, answer: Answer) -> None:
        choice, counts = answer.choices[0], final.usage
        if counts is None:
            self._flags.add("usage", "missing", "The final response has no usage.")
        else:
            check_sum(self._flags, counts.input_tokens, counts.output_tokens, counts.total_tokens)
            # Each turn after a built-in tool call has a budget of its own.
            limit = self._max_tokens if self._tools.only_functions else None
            output = bool(choice.text or choice.reasoning or choice.tool_calls)
            check_generated(self._flags, counts.output_tokens, limit, output)
        # Nothing tells whether one of the request's stop strings ended the response.
        ended_by_itself = final.status == "completed" and not self._tools.has_stops
        self._tools.check(choice, ended_by_itself)
        if self._wants_logprobs and self._traits.exact_logprobs and choice.text:
            self._check_logprobs(choice, answer.usage)

    def _check_logprobs(self, choice: Choice, usage: Usage | None) -> None:
        # Only tokens that bring text have logprobs here, so fewer than usage says are legal.
        count = len(choice.tokens)
        if count == 0:
            sentence = f"No logprobs came with the text {choice.text[:80]!r}."
            self._flags.add("logprobs", "missing-in-responses", sentence)
        elif usage is None or self._flags.has("usage"):
            return
        elif count > usage.completion_tokens:
            sentence = f"There are {count} logprobs for {usage.completion_tokens} tokens."
            self._flags.add("logprobs", "more-than-usage-in-responses", sentence)
        elif count == usage.completion_tokens:
            check_leak(self._flags, choice.text, choice.tokens)

    def _flag(self, detail: str, sentence: str) -> None:
        self._flags.unless_damaged("responses-events", detail, sentence)


def _text(items: list[Item], kind: str) -> str:
    return "".join(item.body() for item in items if item.type == kind)


def _builtin_calls(items: list[Item]) -> int:
    return sum(item.type in _BUILTIN_CALLS for item in items)


def _calls(items: list[Item]) -> list[ToolCall]:
    calls = (item for item in items if item.type == "function_call")
    return [ToolCall(call.call_id or "", call.name or "", call.body()) for call in calls]


class ResponsesApi(Api):
    name = "responses"
    summary = "OpenAI's Responses."
    path = "/v1/responses"
    reader = ResponsesReader
    reply_shape = "response"
    prompt_fields = ("input",)
    budget_fields = ("max_output_tokens",)
    distinct_fields = (
        *("max_output_tokens", "instructions", "stream", "tools", "temperature", "top_p", "text"),
        *("reasoning", "store", "background", "include", "previous_response_id"),
    )

    def request(self, text: str, tokens: int) -> Json:
        return self.leave_no_trace(super().request(text, tokens))

    def fit(self, body: Mapping[str, Any]) -> int:
        """A list of texts or of token ids is for a pooling model."""
        is_batch = any(not isinstance(item, Mapping) for item in sequence(body.get("input")))
        return 0 if is_batch else 2 if sequence(body.get("input")) else super().fit(body)

    def leave_no_trace(self, body: Json) -> Json:
        # The default is to store, and vLLM never frees what it stores.
        return body if body.get("background") else {"store": False} | body

    def probes(self) -> Iterator[FeatureProbe]:
        remedy = "Use vLLM 0.10 or later with a --chat-template, and expose /v1/responses."
        yield FeatureProbe(self.name, self.path, {"stream": True}, remedy)
        probe = partial(FeatureProbe, path=self.path, needs=(self.name,))
        parts = {"input": [{"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}]}
        yield probe("responses-parts", body=parts, remedy="Use another --tokenizer-mode.")
        logprobs = {"include": ["message.output_text.logprobs"]}
        yield probe("responses-logprobs", body=logprobs, remedy=NOT_OFFERED)
        yield probe(
            "responses-reasoning",
            body={"input": "What is 17 times 23?", "reasoning": {"effort": "low"}},
            remedy="Serve a reasoning model with its --reasoning-parser.",
            shows=lambda choice: choice.reasoning,
            tokens=64,
        )
        built_in = {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}
        yield probe("built-in-tools", body=built_in, remedy="Start vLLM with --tool-server.")
