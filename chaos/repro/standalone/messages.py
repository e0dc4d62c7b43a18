"""Signs in Anthropic's Messages. Each docstring is what a sound server does."""

from __future__ import annotations

import json
import re
from typing import Any

from chaos.repro.standalone.answers import asked, documents, is_json, whole
from chaos.repro.standalone.client import ReceivedReply
from chaos.repro.standalone.signs import Seen


def message_of(reply: ReceivedReply) -> dict[str, Any]:
    """A stream as the message that it adds up to, with the usage of each event."""
    message: dict[str, Any] = {"content": [], "usages": []}
    for event in documents(reply):
        delta, said = event.get("delta", {}), event.get("message", event)
        message["content"] += filter(None, [*said.get("content", []), event.get("content_block")])
        message["usages"] += [said["usage"]] if said.get("usage") else []
        message.update({k: v for k, v in {**said, **delta}.items() if k.startswith("stop_")})
        for block in message["content"][event.get("index", 0) :][:1]:
            for name in {"text", "thinking", "partial_json"} & set(delta):
                block[name] = block.get(name, "") + delta[name]
    return message


def messages_in(seen: Seen) -> list[tuple[Any, dict[str, Any]]]:
    """Each with its request's body."""
    replies = [reply for reply in whole(seen.replies) if "max_tokens" in asked(reply)]
    return [(asked(reply), message_of(reply)) for reply in replies]


def calls_in(message: dict[str, Any]) -> list[Any]:
    return [block for block in message["content"] if block["type"] == "tool_use"]


def message_events_are_wrong(seen: Seen) -> bool:
    """A message starts, has numbered blocks that each start and stop, a delta, and one stop."""
    for reply in (reply for reply in whole(seen.replies) if asked(reply).get("stream")):
        events = [event for event in documents(reply) if event["type"] != "ping"]
        steps = "".join(f"{event['type']} " for event in events)
        block = "content_block_start (content_block_delta )*content_block_stop "
        if not re.fullmatch(f"message_start ({block})*(message_delta )+message_stop ", steps):
            return True
        kinds: list[str] = []
        for event in (event for event in events if "index" in event):
            kinds += [event["content_block"]["type"]] if "content_block" in event else []
            fills = {"text_delta": "text", "thinking_delta": "thinking"}
            due = fills.get(event.get("delta", {}).get("type"), kinds[-1])
            if event["index"] != len(kinds) - 1 or due != kinds[-1]:
                return True
    return False


def stop_reason_is_wrong(seen: Seen) -> bool:
    """A message ends for a known reason, which fits its request and its blocks."""
    for body, message in messages_in(seen):
        reasons = ["max_tokens", "pause_turn", "refusal", "model_context_window_exceeded"]
        reasons += ["tool_use" if calls_in(message) else "end_turn"]
        reasons += ["stop_sequence"] * (
            message.get("stop_sequence") in body.get("stop_sequences", [])
        )
        if message.get("stop_reason") not in reasons:
            return True
    return False


def stop_sequence_is_ignored(seen: Seen) -> bool:
    """The text ends before its stop sequence."""
    for body, message in messages_in(seen):
        text = "".join(block.get("text") or "" for block in message["content"])
        if any(stop in text for stop in body.get("stop_sequences", [])):
            return True
    return False


def tool_use_is_broken(seen: Seen) -> bool:
    """A tool_use block has its own id, the name of an offered tool, and input that is JSON."""
    for body, message in messages_in(seen):
        calls, names = calls_in(message), [tool["name"] for tool in body.get("tools", [])]
        finished = calls if message.get("stop_reason") == "tool_use" else calls[:-1]
        if len({call.get("id") for call in calls} - {None}) < len(calls) or not all(
            call.get("name") in names and is_json(call.get("partial_json") or "{}")
            for call in finished
        ):
            return True
    return False


def message_usage_is_wrong(seen: Seen) -> bool:
    """Usage is there, respects max_tokens, and has the input tokens that count_tokens gives."""
    counts: dict[str, set[int]] = {}
    for reply in whole(seen.replies):
        body = asked(reply)
        usages = message_of(reply)["usages"] if "max_tokens" in body else documents(reply)
        made = usages[-1].get("output_tokens", 0) if usages else 0
        if "max_tokens" in body and not 0 < made <= body["max_tokens"]:
            return True
        prompt = json.dumps([body.get(name) for name in ("messages", "system", "tools")])
        counts.setdefault(prompt, set()).update(
            sum(n or 0 for name, n in used.items() if name.endswith("input_tokens"))
            for used in usages
        )
    return any(len(found - {0}) != 1 for found in counts.values())
