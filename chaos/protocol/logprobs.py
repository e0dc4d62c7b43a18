"""Checks on the logprobs of single tokens."""

import math
from collections.abc import Iterable
from math import exp

from chaos.protocol.model import Traits
from chaos.protocol.reader import PIECE_BYTES
from chaos.protocol.violations import Flags, quote
from chaos.protocol.wire import Logprobs, Token

# A log-softmax in low precision can land just above zero.
_ROUNDING = 1e-4
_MAX_PROBABILITY = exp(_ROUNDING)
# Logprobs in a 16-bit type are off by up to 0.4% each.
_MAX_SUM = 1.02
# Dividing by the temperature can make a tie of logits that are this close.
_TIE = 1e-3


class LogprobChecker:
    __slots__ = ("_alternatives", "_ceiling", "_flags", "_lowest_rank", "_ranked")

    def __init__(
        self,
        flags: Flags,
        traits: Traits,
        alternatives: int | None,
        ranked: bool = True,
        lowest_rank: int = 0,
    ) -> None:
        self._lowest_rank = lowest_rank
        self._flags = flags
        self._ceiling = math.inf if traits.raw_logits else _ROUNDING
        self._alternatives = alternatives
        self._ranked = ranked

    def take_tokens(self, entries: list[Token], tokens: list[str]) -> int:
        """Check logprobs in the chat shape, and add their text to `tokens`. Returns its bytes."""
        ceiling, size = self._ceiling, 0
        for entry in entries:
            token, value = entry.token, entry.logprob
            tokens.append(token)
            size += PIECE_BYTES + len(token)
            if value is None or value > ceiling:
                self._flag_value(token, value)
            top = entry.top_logprobs or ()
            if len(top) != self._alternatives:
                self._check_count(token, len(top), spare=0)
            # The quickest loop that notices every fault. `_check_top` then names it.
            bound, total = ceiling, 0.0
            try:
                for alternative in top:
                    other: float = alternative.logprob  # type: ignore[assignment]
                    if other > bound:
                        total = math.inf
                    if total:
                        bound = other
                    total += exp(other)
            except (TypeError, OverflowError):
                total = math.inf
            if total > _MAX_SUM:
                self._check_top(token, [one.logprob for one in top])
            if self._lowest_rank:
                self._check_rank(token, value, [one.logprob for one in top])
        return size

    def take_columns(
        self, logprobs: Logprobs, tokens: list[str], echo: bool, is_aborted: bool
    ) -> int:
        """The same for the completions shape."""
        texts, values = logprobs.tokens or [], logprobs.token_logprobs or []
        tops = logprobs.top_logprobs or [None] * len(texts)
        if not len(texts) == len(values) == len(tops):
            sizes = f"{len(texts)} tokens, {len(values)} logprobs and {len(tops)} top_logprobs"
            self._flags.damage("logprobs", "columns-differ", f"There are {sizes}.")
            return 0
        is_unscored = is_aborted and values.count(None) == len(values)
        ceiling, size = self._ceiling, 0
        for text, value, top in zip(texts, values, tops):  # noqa: B905 (a keyword is slow)
            tokens.append(text)
            size += PIECE_BYTES + len(text)
            if value is None and echo and (len(tokens) == 1 or is_unscored):
                continue  # nothing predicts a prompt's first token, and an abort may precede all
            if value is None or value > ceiling:
                self._flag_value(text, value)
                continue
            if not top or len(top) != self._alternatives:
                self._check_count(text, len(top or ()), spare=1)
                if not top:
                    continue
            if self._lowest_rank:
                self._check_rank(text, value, top.values())
            try:
                total = 0.0
                for value in top.values():
                    total += exp(value)  # type: ignore[arg-type]
                if total <= _MAX_PROBABILITY:
                    continue
            except (TypeError, OverflowError):
                pass
            for value in top.values():
                if value is None or value > ceiling:
                    self._flag_value(text, value)
            self._check_sum(text, top.values())
        return size

    def _check_top(self, token: str, values: list[float | None]) -> None:
        # vLLM puts the sampled token first, whatever its rank, so order starts second.
        bound = self._ceiling
        for at, value in enumerate(values):
            if value is None or value > bound:
                self._flag_value(token, value)
            elif at:
                bound = value
        self._check_sum(token, values)

    def _check_sum(self, token: str, values: Iterable[float | None]) -> None:
        if self._ceiling == math.inf:
            return
        # A server may list the sampled token twice.
        total = sum(exp(value) for value in set(values) if value is not None and value <= _ROUNDING)
        if total > _MAX_SUM:
            sentence = f"The probabilities at token {quote(token)} add up to {total:.2f}."
            self._flags.add("logprobs", "sum-above-one", sentence)

    def _check_rank(self, token: str, own: float | None, values: Iterable[float | None]) -> None:
        if own is None or own > self._ceiling:
            return
        likelier = [v for v in values if v is not None and own + _TIE < v <= self._ceiling]
        if len(likelier) < self._lowest_rank:
            return
        if self._lowest_rank == 1:
            sentence = f"The greedy token {quote(token)} has the logprob {own:.3f}, "
            self._flags.add(
                "sampling", "greedy-not-top", f"{sentence}and another {max(likelier):.3f}."
            )
        else:
            sentence = f"{len(likelier)} tokens are likelier than {quote(token)}"
            self._flags.add(
                "sampling", "outside-top-k", f"{sentence}, with top_k {self._lowest_rank}."
            )

    def _check_count(self, token: str, count: int, spare: int) -> None:
        # Fewer are legal: tokens with the same text merge, and top_k may leave few.
        asked = self._alternatives
        if asked is not None and not 0 < count <= asked + spare:
            self._flags.add(
                "logprobs",
                "too-many-alternatives" if count else "no-alternatives",
                f"Token {quote(token)} has {count} top logprobs where {asked} were requested.",
            )

    def _flag_value(self, token: str, value: float | None) -> None:
        where = f"A logprob at token {quote(token)}"
        if value is None:
            self._flags.add("logprobs", "not-finite", f"{where} is null, NaN or infinite.")
        elif value > self._ceiling:
            self._flags.add("logprobs", "above-zero", f"{where} is {value}.")
        elif self._ranked:
            sentence = f"{where} is {value}, above the alternative ranked before it."
            self._flags.add("logprobs", "alternatives-out-of-order", sentence)
