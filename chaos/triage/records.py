"""Logs with one JSON object a line: Docker's, journald's, and vLLM's own JSON logging."""

import json
from typing import Any

from msgspec import Struct

_MESSAGE_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "event", "text", "line")
_TRACEBACK_KEYS = ("exc_info", "exception", "exc_text", "stack_trace", "stacktrace", "traceback")
_DOCKER_SPLITS_AT = 16_000


class JsonLogLine(Struct):
    text: str
    partial: bool  # The next record goes on with the same line.
    level: str
    process: str
    pid: str


def parse_record(text: str) -> JsonLogLine | None:
    try:
        # Unlike msgspec, json accepts the lone surrogates and raw controls that logs hold.
        fields = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict):
        return None
    message, traceback = _first(fields, _MESSAGE_KEYS), _first(fields, _TRACEBACK_KEYS)
    if message is None and traceback is None:
        return None
    text = "\n".join(part for part in (message, traceback) if part)
    # A wrapper may log all of vLLM's output at its own level, so only vLLM's level counts.
    own = str(fields.get("name", "")).startswith("vllm")
    return JsonLogLine(
        text=text.encode(errors="replace").decode(),
        partial="log" in fields and len(text) > _DOCKER_SPLITS_AT and not text.endswith("\n"),
        level=str(fields.get("levelname", ""))[:10] if own else "",
        process=str(fields.get("processName", ""))[:80],
        pid=str(fields.get("process", ""))[:20],
    )


def _first(fields: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    for key in keys:
        value = fields.get(key)
        if isinstance(value, str):
            return value
        if value and isinstance(value, list):
            if all(isinstance(item, str) for item in value):
                return "\n".join(value)
            # journald writes a message with colour codes as a list of bytes.
            if all(isinstance(item, int) and 0 <= item < 256 for item in value):
                return bytes(value).decode(errors="replace")
    return None
