"""Readers that turn a response's bytes into tokens and violations. They do no I/O."""

from collections.abc import Callable, Mapping
from typing import Any

from chaos.protocol.chat import ChatReader
from chaos.protocol.completions import CompletionsReader
from chaos.protocol.errors import parse_error
from chaos.protocol.kinds import CHECKS
from chaos.protocol.model import (
    Answer,
    Choice,
    Limits,
    ServerError,
    ToolCall,
    Traits,
    Usage,
    Violation,
)
from chaos.protocol.reader import Reader
from chaos.protocol.request import mapping
from chaos.protocol.responses import ResponsesReader
from chaos.protocol.schema import schema_problem

__all__ = [
    "CHECKS",
    "Answer",
    "Choice",
    "Limits",
    "Reader",
    "ServerError",
    "ToolCall",
    "Traits",
    "Usage",
    "Violation",
    "open_reader",
    "parse_error",
    "schema_problem",
]

_READERS: dict[str, Callable[[Mapping[str, Any], Traits], Reader]] = {
    "/v1/chat/completions": ChatReader,
    "/v1/completions": CompletionsReader,
    "/v1/responses": ResponsesReader,
}
_USUAL = Traits()


def open_reader(path: str, body: Mapping[str, Any], traits: Traits = _USUAL) -> Reader:
    """A reader for the 200 reply to `body`, sent to `path`."""
    route = path.partition("?")[0].rstrip("/")
    reader = next((known for end, known in _READERS.items() if route.endswith(end)), Reader)
    return reader(mapping(body), traits)
