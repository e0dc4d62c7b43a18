"""What the model wrote before any parser saw it, from the very reply that shows a finding."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from chaos.core.recorded_request import RecordedRequest
from chaos.repro.case import Case, body_of, with_body
from chaos.repro.driver import ReplayDriver

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
# The field with which vLLM adds the model's tokens to a reply that parsers have shaped.
_RAW_FIELDS = {CHAT: "return_token_ids", RESPONSES: "enable_response_messages"}
_MAX_CHUNKS, _PROMPT_TOKENS = 2000, 24


@dataclass
class RawText:
    request: RecordedRequest
    # As the engine gave them to the parser, if the reply tells. Otherwise the text is one chunk.
    chunks: list[str]
    end_of_prompt: str = ""
    # The reasoning, the content and the tool calls that the server made of it, for chat.
    parsed: list[Any] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.chunks)


async def find_raw_text(driver: ReplayDriver, case: Case, tries: int) -> RawText | None:
    """None where no parser can have had a part, or the server does not tell."""
    if not any(request.path in _RAW_FIELDS for request in case.requests):
        return None
    asking = case.having(map(_asking_for_tokens, case.requests))
    for _ in range(tries):
        if await driver.shows(asking, keeps_replies=True) and (offender := await driver.offender()):
            # Of two that must agree, a parser has more to get wrong in the stream.
            twins = [one for one in await driver.sent() if one.session == offender.session]
            streamed = (one for one in twins if body_of(one).get("stream"))
            request = offender if body_of(offender).get("stream") else next(streamed, offender)
            # A server with this defect may answer in any shape.
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                read = _of_chat if request.path == CHAT else _of_response
                return await read(driver, request, _documents(request.response))
            break
    return None


def _asking_for_tokens(request: RecordedRequest) -> RecordedRequest:
    name = _RAW_FIELDS.get(request.path)
    return with_body(request, body_of(request) | {name: True}) if name else request


def _documents(reply: str) -> list[Any]:
    if reply.startswith("{"):
        return [json.loads(reply)]
    return [json.loads(line[5:]) for line in reply.split("\n") if line.startswith("data: {")]


async def _of_response(
    _: ReplayDriver, request: RecordedRequest, documents: list[Any]
) -> RawText | None:
    response = documents[-1].get("response", documents[-1])
    text = "".join(part["message"] for part in response["output_messages"])
    is_parsed = [item["type"] for item in response["output"]] != ["message"]
    return RawText(request, [text]) if is_parsed or body_of(request).get("tools") else None


async def _of_chat(
    driver: ReplayDriver, request: RecordedRequest, documents: list[Any]
) -> RawText | None:
    async def decoded(tokens: list[int]) -> str:
        reply = await driver.api.post("/detokenize", {"tokens": tokens}, 30, direct=True)
        return str(reply.json()["prompt"])

    parts = [choice for one in documents for choice in one["choices"]]
    if any(part["index"] for part in parts):
        return None  # Nothing says which choice is the wrong one.
    steps = [part["token_ids"] for part in parts if part.get("token_ids")]
    if "message" in parts[0]:
        steps = [[token] for token in steps[0]]
    # The token that ends an answer never becomes text. A stop string does.
    if parts[-1]["finish_reason"] != "length" and not isinstance(parts[-1].get("stop_reason"), str):
        steps[-1] = steps[-1][:-1]
    tokens = [token for step in steps for token in step]
    text, parsed = (
        await decoded(tokens),
        _parsed([p.get("delta") or p.get("message") for p in parts]),
    )
    if not body_of(request).get("tools") and parsed == ["", text.strip(), []]:
        return None
    cuts, count = [0], 0
    for step in steps[:-1] if len(steps) <= _MAX_CHUNKS else ():
        count += len(step)
        # A part of a character waits for the rest.
        cuts.append(max(cuts[-1], len((await decoded(tokens[:count])).rstrip("\ufffd"))))
    chunks = [text[start:end] for start, end in pairwise([*cuts, len(text)])]
    prompt = await decoded(documents[0]["prompt_token_ids"][-_PROMPT_TOKENS:])
    return RawText(request, chunks, prompt, parsed)


def _parsed(messages: list[Any]) -> list[Any]:
    """In the form that the parser's script prints."""
    reasoning = content = ""
    calls: dict[int, list[Any]] = {}
    for message in filter(None, messages):
        reasoning += message.get("reasoning") or message.get("reasoning_content") or ""
        content += message.get("content") or ""
        for place, call in enumerate(message.get("tool_calls") or ()):
            joined = calls.setdefault(call.get("index", place), ["", ""])
            for at, name in enumerate(("name", "arguments")):
                joined[at] += (call.get("function") or {}).get(name) or ""
    for joined in calls.values():
        with suppress(ValueError):
            joined[1] = json.loads(joined[1])
    return [reasoning.strip(), content.strip(), list(calls.values())]
