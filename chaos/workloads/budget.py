"""Keeping requests inside the context without a tokenizer."""

import json
from collections.abc import Sequence

from chaos.protocol import Answer
from chaos.wire import Profile

# A model that ends by itself spends only what it needs of these.
ROOM_TO_THINK = 4096
# For low effort, and for a model that may only be wordy.
ROOM_TO_THINK_BRIEFLY = 1024
# Below this a prompt with one tool may take most of the context.
ROOMY_CONTEXT = 2048
_TEMPLATE_TOKENS_PER_MESSAGE = 32


def largest_answer(profile: Profile) -> int:
    context = profile.context_length
    return max(1, context // (2 if context >= ROOMY_CONTEXT else 4))


def answer_budget(profile: Profile, tokens: int, thinks: bool = False) -> int:
    """Room for `tokens` of answer, after whatever reasoning comes first."""
    if "reasoning" in profile.features:
        tokens += ROOM_TO_THINK
    elif thinks or "unparsed-reasoning" in profile.features:
        tokens += ROOM_TO_THINK_BRIEFLY
    return min(tokens, largest_answer(profile))


def most_tokens(value: object) -> int:
    """No token is shorter than a byte."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def has_room(profile: Profile, last: Answer, added: Sequence[object], budget: int) -> bool:
    """Whether the prompt that got `last` can take these messages and another answer."""
    if last.usage is None:
        return False
    growth = most_tokens(added) + _TEMPLATE_TOKENS_PER_MESSAGE * len(added)
    return last.usage.prompt_tokens + growth + budget <= profile.context_length
