"""Error bodies and error events, in the shapes that servers and gateways give them."""

import html
import re
from typing import Any

from chaos.protocol import lenient
from chaos.protocol.model import MIB, ServerError
from chaos.protocol.violations import clip

MESSAGE_BYTES = 1024
# The status says that the request failed, so no more of an error's body is waited for.
ERROR_BODY_BYTES, ERROR_BODY_SECONDS = 64 * 1024, 5.0
_TYPE_BYTES = 100
_PAGE_BYTES = 16 * 1024
_MARKUP = re.compile(r"<(style|script)\b.*?(?:</\1>|\Z)|<[^<>]*>", re.DOTALL | re.IGNORECASE)


def parse_error(status: int, body: bytes) -> ServerError:
    """Describe a reply whose status is not 200. The code is always that status."""
    try:
        value = lenient.load(body[:MIB]).value
    except ValueError:
        value = None
    if isinstance(value, dict):
        error = describe_error(value)
        if error.message:
            return ServerError(status, error.type, error.message)
    text = body[:_PAGE_BYTES].decode(errors="replace").strip()
    if text.startswith("<"):
        text = html.unescape(re.sub(r"&#\w{9,}", " ", _MARKUP.sub(" ", text)))
    return ServerError(status, "", clip(" ".join(text.split()), MESSAGE_BYTES))


def error_in(data: bytes) -> ServerError | None:
    """The error that an event or a 200 body reports, if it reports one."""
    try:
        value = lenient.load(data).value
    except ValueError:
        return None
    if not isinstance(value, dict):
        return None
    if value.get("error") or "error" in (value.get("object"), value.get("type")):
        return describe_error(value)
    return None


def describe_error(value: dict[str, Any]) -> ServerError:
    """Read an error that is nested under "error" (today's vLLM) or flat (older ones)."""
    nested = value.get("error")
    fields = nested if isinstance(nested, dict) else value
    code, kind = fields.get("code"), fields.get("type")
    if isinstance(code, str):
        if re.fullmatch("[0-9]{3}", code):
            code = int(code)
        elif kind in (None, "error"):
            kind = code  # Responses errors have a name where others have a status
    message = fields.get("message") or fields.get("detail") or nested or ""
    if message is fields and fields.get("message") == "" and isinstance(kind, str):
        message = kind  # vLLM hides some internal errors' text
    if not isinstance(message, str):
        try:
            message = lenient.dump(message).decode()
        except RecursionError:
            message = "(nested too deeply to show)"
    return ServerError(
        code if isinstance(code, int) and 100 <= code <= 599 else None,
        clip(kind, _TYPE_BYTES) if isinstance(kind, str) else "",
        clip(message, MESSAGE_BYTES),
    )
