"""Defects to plant. Each registers itself when its module is imported."""

from chaos.mock.defects import (
    answers,
    logprobs,
    nonsense,
    responses,
    sampling,
    server,
    stream,
    tools,
)
from chaos.mock.defects.registry import DEFECTS, Moment, Planted, catalogue

__all__ = [
    "DEFECTS",
    "Moment",
    "Planted",
    "answers",
    "catalogue",
    "logprobs",
    "nonsense",
    "responses",
    "sampling",
    "server",
    "stream",
    "tools",
]
