"""Signs in stored Responses. Each docstring is what a sound server does."""

from __future__ import annotations

from typing import Any

from chaos.repro.standalone.answers import asked, documents, whole
from chaos.repro.standalone.signs import Seen


def stored_response_is_wrong(seen: Seen) -> bool:
    """A stored Response stays as it ended or was cancelled, and a continued one has its history."""

    def outcome(response: Any) -> Any:
        parts = [part for item in response["output"] for part in item.get("content") or []]
        return response["status"], "".join(part.get("text") or "" for part in parts)

    known: dict[str, Any] = {}
    for reply in whole(seen.replies):
        now = [event.get("response", event) for event in documents(reply)][-1]
        named = reply.request.get("previous_id", "")
        body, before = known.get(named, ({}, None))
        if before and "previous_response_id" in asked(reply):
            if now["usage"]["input_tokens"] <= before["usage"]["input_tokens"]:
                return True
        elif before:
            is_running = before["status"] in ("queued", "in_progress")
            if now["id"] != named or body.get("store") is False:
                return True
            if outcome(now)[0] in ("queued", "in_progress") or not (
                is_running or outcome(now) == outcome(before)
            ):
                return True
        known[now["id"]] = asked(reply), now
    return False
