"""The endpoint /v1/chat/completions."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.json import Decoder

from chaos.protocol.api import NEEDS_TEMPLATE, Api, FeatureProbe, Json
from chaos.protocol.choices import ChoicesReader, Draft
from chaos.protocol.leak import check_leak
from chaos.protocol.model import Choice, Traits
from chaos.protocol.reader import PIECE_BYTES
from chaos.protocol.request import asked_of_chat
from chaos.protocol.tool_rules import ToolRules
from chaos.protocol.wire import Counts, Part, TextChunk

_decode_text_chunk = Decoder(TextChunk).decode


class ChatReader(ChoicesReader):
    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        super().__init__(body, traits, asked_of_chat(body))
        self._tools = ToolRules(body, traits, self._flags)
        # The only choice, while its next chunk is likely to be more text.
        self._amid_text: Draft | None = None

    @property
    def in_tool_call(self) -> bool:
        return any(draft.calls and not draft.finish_reason for draft in self._drafts.values())

    def _read(self, data: bytes, name: bytes) -> None:
        """Nearly every chunk is a TextChunk, for which most of the general path does nothing."""
        draft, chunk = self._amid_text, None
        if draft is not None and len(data) <= self._too_short_to_be_deep and not self.done:
            try:
                chunk = _decode_text_chunk(data)
            except (ValueError, RecursionError):
                chunk = None
        if draft is None or chunk is None or chunk.id != self.response_id:
            super()._read(data, name)
            self._amid_text = self._choice_amid_text()
            return
        (part,) = chunk.choices
        draft.text.append(text := part.delta.content)
        self.token_times.append(self._now)
        size = PIECE_BYTES + len(text)
        if part.logprobs is not None:
            self._flags.event = data
            size += self._logprobs.take_tokens(part.logprobs.content, draft.tokens)
        self._room -= size
        if self._room < 0:
            self._refuse_answer()

    def _choice_amid_text(self) -> Draft | None:
        draft = self._drafts.get(0)
        if draft is None or not draft.text or draft.finish_reason or draft.calls:
            return None
        says_more = self._has_extras or self._has_running_usage or self.choices_asked > 1
        return draft if self._streamed and not says_more else None

    def _take_content(self, draft: Draft, part: Part) -> int:
        message = part.delta if self._streamed else part.message
        if message is None:
            if not (self._streamed and part.finish_reason):
                field = "delta" if self._streamed else "message"
                self._flags.damage("chunk-shape", "content-missing", f"A choice has no {field}.")
            return 0
        size = 0
        if text := message.content:
            draft.text.append(text)
            size = PIECE_BYTES + len(text)
        if reasoning := message.reasoning or message.reasoning_content:
            draft.reasoning.append(reasoning)
            size += PIECE_BYTES + len(reasoning)
        if message.tool_calls:
            for piece in message.tool_calls:
                if size <= self._room:
                    size += draft.calls.take(piece, self._streamed)
        return size

    def _logprobs_due(self, usage: Counts) -> int:
        return usage.completion_tokens

    def _logprobs_case(self) -> str:
        if self._tools.offered:
            return "-with-tools"
        return "-with-reasoning" if any(d.reasoning for d in self._drafts.values()) else ""

    def _check_choice(self, index: int, draft: Draft, all_tokens_known: bool) -> None:
        choice = draft.choice()
        if choice.finish_reason == "tool_calls" and not choice.tool_calls:
            sentence = f"Choice {index} ends for tool_calls and has none."
            self._flags.add("tool-calls", "finish-without-calls", sentence)
        else:
            cut = draft.stopped and self._tools.has_stops
            ended_by_itself = choice.finish_reason in ("stop", "tool_calls") and not cut
            self._tools.check(choice, ended_by_itself, all_tokens_known)
        # An echoed message has no tokens of its own.
        if all_tokens_known and not self._asked.echo:
            check_leak(self._flags, choice.text, choice.tokens)
            check_leak(self._flags, choice.reasoning, choice.tokens, "reasoning-without-tokens")


class ChatApi(Api):
    name = "chat"
    summary = "OpenAI's chat completions."
    path = "/v1/chat/completions"
    reader = ChatReader
    reply_shape = "choices"
    prompt_fields = ("messages",)
    budget_fields = ("max_completion_tokens", "max_tokens")
    liveness_rank = 2

    def prompt(self, text: str) -> Json:
        return {"messages": [{"role": "user", "content": text}]}

    def logprobs(self, count: int) -> Json:
        return {"logprobs": True, "top_logprobs": count}

    def probes(self) -> Iterator[FeatureProbe]:
        path, needs = self.path, (self.name,)
        yield FeatureProbe(self.name, path, remedy="Start vLLM with --chat-template.")
        messages = [{"role": "system", "content": "Be brief."}, *self.prompt("Hi")["messages"]]
        yield FeatureProbe("system-role", path, {"messages": messages}, NEEDS_TEMPLATE, needs)
        riddle = self.prompt("What is 17 times 23?")
        yield FeatureProbe("reasoning", path, riddle, "", needs, lambda c: c.reasoning, 64)
        easy = self.prompt("Repeat this word 2 times: fig")
        yield FeatureProbe("unparsed-reasoning", path, easy, "", needs, _thinks_aloud, 48)


def _thinks_aloud(choice: Choice) -> bool:
    """A chat template may open the reasoning itself, and then only the length gives it away."""
    return "think>" in choice.text or (bool(choice.text) and choice.finish_reason == "length")
