from msgspec import Struct

# The fewest tokens that a block of vLLM's KV cache holds.
BLOCK_TOKENS = 16
# An answer counts as different when this many tokens within a span do. One alone may be an expert
# that rounding routed differently.
DIFFERING_TOKENS, SPAN_TOKENS = 3, 32
# The same for a fixed text. Its tokens are less likely than an answer's, so they round worse.
DIFFERING_FIXED_TOKENS, FIXED_TOKENS = 6, 48
# What a recall probe goes through under load.
RECALL_CASES = (
    *("cold-prefix", "warm-prefix", "after-abort", "at-once"),
    *("preemptible", "long-decode", "since-idle"),
)


class RecallProbe(Struct, frozen=True):
    """A fixed prompt with a passage to copy, and what the idle server made of it."""

    # The prompt follows from these: it has so many words before and after the passage.
    seed: int
    before: int
    after: int
    # Of the text, which at a given length depends on the tokenizer.
    checksum: int
    tokens: int
    # The greedy answer.
    token_ids: list[int]
    logprobs: list[float]
    # Of the last tokens of the prompt and its right answer, which no choice of the model's changes.
    scores: list[float]
    was_copied: bool
    # The answer showed it when a block of the passage was replaced.
    detects: bool


class Calibration(Struct, frozen=True, omit_defaults=True):
    """How answers compared with their scores while the tester sent nothing else. In nats."""

    answers: int
    # The median difference.
    noise: float
    tolerance: float
    # How many of the answers showed it when a block of their prompt was replaced.
    detected: int
    # The shortest first. A verdict leaves them out.
    probes: tuple[RecallProbe, ...] = ()
    context_length: int = 0
    # The tokens of the probe that ended the series with a 500, or without sound logprobs.
    failed_probe: int = 0


def gaps(logprobs: list[float], *scorings: list[float]) -> list[float]:
    """By how much each token differs from all its scores, beyond how those differ."""
    return [
        min(abs(own - score) for score in scores) - (max(scores) - min(scores))
        for own, *scores in zip(logprobs, *scorings, strict=True)
    ]


def difference(logprobs: list[float], *scorings: list[float]) -> float:
    """The gap that several tokens of one span reach, so that noise does not grow with length."""
    every, half = gaps(logprobs, *scorings), SPAN_TOKENS // 2
    spans = (every[at : at + SPAN_TOKENS] for at in range(0, max(1, len(every) - half), half))
    return max(sorted(span)[-DIFFERING_TOKENS] for span in spans)


def fixed_difference(scores: list[float], *scorings: list[float]) -> float:
    return sorted(gaps(scores, *scorings))[-DIFFERING_FIXED_TOKENS]
