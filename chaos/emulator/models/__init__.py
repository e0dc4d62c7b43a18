"""Small models with random weights, made on first use and kept in the user's cache folder."""

from .cache import ModelError, ModelSource
from .drafts import DRAFT_METHODS, draft
from .lora import lora
from .shrunk import shrunk
from .size import require_memory
from .tiny import tiny

__all__ = [
    "DRAFT_METHODS",
    "ModelError",
    "ModelSource",
    "draft",
    "lora",
    "require_memory",
    "shrunk",
    "tiny",
]
