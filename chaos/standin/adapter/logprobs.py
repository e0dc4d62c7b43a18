"""Distributions as the arrays that vLLM's sampler hands over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from vllm.v1.outputs import LogprobsLists, LogprobsTensors

from ..distribution import Distribution

# Logits are logprobs plus any constant, and the best ones are usually positive.
_LOGIT_OFFSET = 15.0


class LogprobsRow(NamedTuple):
    """A token, and which of its rivals to report: those `named`, or else the `top` so many."""

    token: int
    odds: Distribution
    top: int
    named: Sequence[int] = ()


class LogprobsBuilder:
    def __init__(self, mode: str) -> None:
        self._offset = _LOGIT_OFFSET if mode.endswith("logits") else 0.0

    def sampled(self, rows: Sequence[LogprobsRow | None]) -> Any:
        return LogprobsLists(*self.arrays(rows)) if any(rows) else None

    def prompt(self, params: Any, prompt: Sequence[int], odds: Sequence[Distribution]) -> Any:
        first = (params.prompt_logprob_start or 0) + 1
        top = params.prompt_logprobs
        rows = [LogprobsRow(prompt[at], odds[at - 1], top) for at in range(first, len(prompt))]
        return LogprobsTensors(*map(torch.from_numpy, self.arrays(rows))) if rows else None

    def prompt_scores(self, params: Any, odds: Sequence[Distribution]) -> Any:
        """For `prompt_logprob_token_ids`, whose rows are padded with negative ids."""
        wanted = params.prompt_logprob_token_ids
        scores = np.full(wanted.shape, -np.inf, np.float32)
        scored = odds[params.prompt_logprob_start or 0 :]
        for at, (tokens, after) in enumerate(zip(wanted.tolist(), scored)):
            scores[at] = [after.logprob(token) if token >= 0 else -np.inf for token in tokens]
        return torch.from_numpy(scores + self._offset)

    def arrays(self, rows: Sequence[LogprobsRow | None]) -> tuple[Any, Any, Any]:
        # As in vLLM's sampler, every row is as wide as the widest that the batch asks for.
        width = max(len(r.named) or (r.odds.size if r.top < 0 else r.top) for r in rows if r)
        tokens = np.zeros((len(rows), width + 1), np.int32)
        logprobs = np.full(tokens.shape, -np.inf, np.float32)
        ranks = np.ones(len(rows), np.int64)
        for at, row in enumerate(rows):
            if row is None:
                continue
            rivals, scores = row.odds.top(width)
            ids = [row.token, *(row.named or rivals)]
            tokens[at, : len(ids)] = ids
            logprobs[at, 0] = row.odds.logprob(row.token)
            logprobs[at, 1 : len(ids)] = list(map(row.odds.logprob, row.named)) or scores
            ranks[at] = row.odds.rank(row.token)
        return tokens, logprobs + self._offset, ranks
