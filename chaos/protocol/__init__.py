"""The endpoints, and readers that turn their replies into tokens and violations. No I/O."""

from chaos.protocol.api import APIS, Api, FeatureProbe, all_apis, api_at, api_named, open_reader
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
from chaos.protocol.schema import schema_problem

__all__ = [
    "APIS",
    "CHECKS",
    "Answer",
    "Api",
    "Choice",
    "FeatureProbe",
    "Limits",
    "Reader",
    "ServerError",
    "ToolCall",
    "Traits",
    "Usage",
    "Violation",
    "all_apis",
    "api_at",
    "api_named",
    "open_reader",
    "parse_error",
    "schema_problem",
]
