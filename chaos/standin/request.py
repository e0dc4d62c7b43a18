"""What a request asks of the model, in terms that no vLLM release changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Grammar:
    """What is known of a structured-output constraint besides its bitmask."""

    schema: object = None
    structural_tag: object = None
    text: str = ""  # in EBNF or Lark


@dataclass(frozen=True)
class SamplingRequest:
    prompt_length: int
    seed: int = 0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    min_tokens: int = 0
    stop_tokens: frozenset[int] = frozenset()
    allowed_tokens: frozenset[int] = frozenset()
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    bad_words: Sequence[Sequence[int]] = ()
    grammar: Grammar | None = None

    @property
    def greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1 or self.top_p < 0.01 or self.min_p >= 1
