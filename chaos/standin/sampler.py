"""Which tokens may come next, and the draw among the candidates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from .chance import fraction
from .distribution import Distribution
from .request import SamplingRequest

# A logit_bias this low is as good as a ban.
_SHUNNED = -20
_STRONGEST_BIAS = 1e6


class Rules:
    """The limits on one request's next token. `mask` has one bit per token, lowest first."""

    def __init__(self, request: SamplingRequest, output: Sequence[int], mask: bytes | None) -> None:
        self._request = request
        self._mask = mask
        self._banned = set(request.stop_tokens if len(output) < request.min_tokens else ())
        for *lead, last in filter(None, request.bad_words):
            if not lead or list(output[-len(lead) :]) == lead:
                self._banned.add(last)

    def permit(self, token: int) -> bool:
        return self._legal(token) and self._request.logit_bias.get(token, 0) > _SHUNNED

    def _legal(self, token: int) -> bool:
        allowed = self._request.allowed_tokens
        listed = not allowed or token in allowed
        return listed and token not in self._banned and self._grammatical(token)

    def _grammatical(self, token: int) -> bool:
        mask = self._mask
        return mask is None or (
            token >> 3 < len(mask) and bool(mask[token >> 3] >> (token & 7) & 1)
        )

    def last_resort(self, size: int, start: int) -> list[int]:
        """One token from anywhere, if any. When the rules conflict, the grammar wins."""
        for test in (self.permit, self._legal, self._grammatical):
            found = list(islice(filter(test, self._possible(size, start % size)), 1))
            if found:
                return found
        return []

    def _possible(self, size: int, start: int) -> Iterator[int]:
        allowed = sorted(token for token in self._request.allowed_tokens if 0 <= token < size)
        if allowed:
            turn = start % len(allowed)
            yield from allowed[turn:] + allowed[:turn]
        if self._mask is None:
            yield from chain(range(start, size), range(start))
            return
        bits = int.from_bytes(self._mask, "little") & ((1 << size) - 1)
        yield from _set_bits(bits >> start, start)
        yield from _set_bits(bits & ((1 << start) - 1), 0)


def _set_bits(bits: int, offset: int) -> Iterator[int]:
    while bits:
        skipped = (bits & -bits).bit_length()
        bits >>= skipped
        offset += skipped
        yield offset - 1


def draw(candidates: Iterable[int], odds: Distribution, request: SamplingRequest, luck: int) -> int:
    """One candidate, after logit_bias, temperature, min_p, top_k and top_p."""
    scores = {token: odds.logprob(token) + _bias(request, token) for token in candidates}
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    if request.greedy or len(ranked) == 1:
        return ranked[0]
    if request.top_k > 0:
        del ranked[request.top_k :]
    weights = [math.exp((scores[t] - scores[ranked[0]]) / request.temperature) for t in ranked]
    weights = [weight for weight in weights if weight >= request.min_p]
    nucleus, total = request.top_p * sum(weights), 0.0
    bounds = []
    for weight in weights:
        if total >= nucleus:
            break
        total += weight
        bounds.append(total)
    point = fraction(luck) * total
    return next((token for token, bound in zip(ranked, bounds) if point < bound), ranked[0])


def _bias(request: SamplingRequest, token: int) -> float:
    bias = request.logit_bias.get(token, 0)
    return 0 if math.isnan(bias) else max(-_STRONGEST_BIAS, min(_STRONGEST_BIAS, bias))
