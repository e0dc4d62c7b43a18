"""What a script reads from a reply."""

from __future__ import annotations

import json
from typing import Any

from chaos.repro.standalone.client import ReceivedReply


def asked(reply: ReceivedReply) -> Any:
    return json.loads(reply.request["body"])


def payloads(reply: ReceivedReply) -> list[bytes]:
    data = bytes(reply.data)
    if not (asked(reply).get("stream") and reply.status == 200):
        return [data]
    return [line[5:].strip() for line in data.splitlines() if line.startswith(b"data:")]


def documents(reply: ReceivedReply) -> list[Any]:
    found = []
    for payload in payloads(reply):
        try:
            found.append(json.loads(payload))
        except ValueError:
            continue
    return [document for document in found if isinstance(document, dict)]


def whole(replies: list[ReceivedReply]) -> list[ReceivedReply]:
    """Those that were answered to the end, with no error."""
    answered = [reply for reply in replies if (reply.status, reply.end) == (200, "complete")]
    return [reply for reply in answered if not any(one.get("error") for one in documents(reply))]


def usage(reply: ReceivedReply) -> Any:
    found = [one.get("response", one).get("usage") for one in documents(reply)]
    return next(filter(None, reversed(found)), {})


class ReceivedChoice:
    def __init__(self) -> None:
        self.text = self.reasoning = ""
        self.endings: list[str] = []
        self.tokens: list[str] = []
        self.logprobs: list[Any] = []
        self.prompt_ids: list[int] = []
        self.token_ids: list[int] = []
        self.prompt_logprobs: list[Any] = []
        self.calls: dict[Any, dict[str, list[str]]] = {}

    def add(self, part: dict[str, Any]) -> None:
        said = part.get("delta") or part.get("message") or {}
        self.text += part.get("text") or said.get("content") or ""
        self.reasoning += said.get("reasoning") or said.get("reasoning_content") or ""
        self.endings += filter(None, [part.get("finish_reason")])
        self.prompt_ids = part.get("prompt_token_ids") or self.prompt_ids
        self.token_ids += part.get("token_ids") or []
        rows = zip(self.prompt_ids[1:], (part.get("prompt_logprobs") or [])[1:])
        self.prompt_logprobs += [row[str(token)]["logprob"] for token, row in rows]
        scores = part.get("logprobs") or {}
        entries = scores.get("content") or []
        self.tokens += scores.get("tokens") or [entry["token"] for entry in entries]
        self.logprobs += scores.get("token_logprobs") or [entry["logprob"] for entry in entries]
        for place, call in enumerate(said.get("tool_calls") or []):
            pieces = self.calls.setdefault(call.get("index", place), {})
            for name, value in {"id": call.get("id"), **(call.get("function") or {})}.items():
                pieces.setdefault(name, []).extend([value] if value else [])


def choices(reply: ReceivedReply) -> dict[int, ReceivedChoice]:
    found: dict[int, ReceivedChoice] = {}
    for document in documents(reply):
        for part in document.get("choices") or []:
            found.setdefault(part.get("index"), ReceivedChoice()).add(part)
    return found


def all_choices(replies: list[ReceivedReply]) -> list[tuple[Any, ReceivedChoice]]:
    """Each with its request's body."""
    return [(asked(reply), one) for reply in whole(replies) for one in choices(reply).values()]


def is_json(text: str | bytes) -> bool:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        json.loads(text, parse_constant=refuse)
    except ValueError:
        return False
    return True
