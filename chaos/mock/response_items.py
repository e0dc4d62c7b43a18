"""Tokens as the Responses API's output items, with the events that open, fill and close them."""

from collections.abc import Iterator
from secrets import token_hex

from chaos.mock import logprobs
from chaos.mock.events import Json
from chaos.mock.model import PlannedAnswer
from chaos.mock.tokens import SpelledToken

_STEMS = {
    "message": "response.output_text",
    "reasoning": "response.reasoning_text",
    "function_call": "response.function_call_arguments",
}
_ITEM_TYPES = {"content": "message", "reasoning": "reasoning", "arguments": "function_call"}


class OutputItems:
    def __init__(self, answer: PlannedAnswer, top_logprobs: int | None) -> None:
        self.items: list[Json] = []
        self.reasoning_tokens = 0
        self._answer = answer
        self._top = top_logprobs
        self._open: Json = {}
        self._text = ""
        self._content_tokens: list[str] = []
        self._tokens_sent = 0

    def add(self, token: SpelledToken) -> Iterator[Json]:
        self.reasoning_tokens += token.kind == "reasoning"
        if token.kind == "content":
            self._content_tokens.append(token.name)
        if token.kind == "call":
            yield from self._begin("function_call", token)
        elif token.text:
            kind = _ITEM_TYPES[token.kind]
            if self._open.get("type") != kind:
                yield from self._begin(kind, token)
            self._text += token.text
            event = self._inner(f"{_STEMS[kind]}.delta", delta=token.text)
            if kind == "message":
                event["logprobs"] = self._logprobs(self._tokens_sent, with_bytes=False)
                self._tokens_sent = len(self._content_tokens)
            yield event

    def close(self, status: str) -> Iterator[Json]:
        if not self._open:
            return
        kind, text = self._open["type"], self._text
        item = self._open | {"status": status}
        done = f"{_STEMS[kind]}.done"
        if kind == "function_call":
            item["arguments"] = text
            yield self._inner(done, arguments=text, name=item["name"])
        else:
            part = self._part(text)
            item["content"] = [part]
            yield self._inner(done, text=text) | ({"logprobs": []} if kind == "message" else {})
            yield self._inner("response.content_part.done", part=part)
        yield {"item": item, "output_index": len(self.items), "type": "response.output_item.done"}
        self.items.append(item)
        self._open, self._text = {}, ""

    def _begin(self, kind: str, token: SpelledToken) -> Iterator[Json]:
        yield from self.close("completed")
        item: Json = {"id": f"msg_{token_hex(8)}", "content": [], "role": "assistant"}
        if kind == "reasoning":
            item = {"id": f"rs_{token_hex(8)}", "summary": []}
        elif kind == "function_call":
            call = self._answer.calls[token.call]
            item = {"id": f"fc_{token_hex(8)}", "call_id": call.id, "name": call.function.name}
            item["arguments"] = ""
        self._open = item = item | {"type": kind, "status": "in_progress"}
        yield {"item": item, "output_index": len(self.items), "type": "response.output_item.added"}
        if kind != "function_call":
            yield self._inner("response.content_part.added", part=self._part(""))

    def _part(self, text: str) -> Json:
        if self._open["type"] == "reasoning":
            return {"text": text, "type": "reasoning_text"}
        scores = self._logprobs(0, with_bytes=True) if text else []
        return {"annotations": [], "text": text, "type": "output_text", "logprobs": scores}

    def _logprobs(self, start: int, with_bytes: bool) -> list[object]:
        if self._top is None:
            return []
        return [
            logprobs.entry(name, self._top, with_bytes) for name in self._content_tokens[start:]
        ]

    def _inner(self, kind: str, **fields: object) -> Json:
        place: Json = {"item_id": self._open["id"], "output_index": len(self.items)}
        if self._open["type"] != "function_call":
            place["content_index"] = 0
        return place | fields | {"type": kind}
