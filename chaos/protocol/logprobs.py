"""Checks on the logprobs of single tokens."""

import math

from chaos.protocol.model import Traits
from chaos.protocol.reader import PIECE_BYTES
from chaos.protocol.violations import Flags, quote
from chaos.protocol.wire import Logprobs, Token

# A log-softmax in low precision can land just above zero.
_ROUNDING = 1e-4


class LogprobChecker:
    __slots__ = ("_alternatives", "_ceiling", "_flags", "_ranked")

    def __init__(
        self, flags: Flags, traits: Traits, alternatives: int | None, ranked: bool = True
    ) -> None:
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
            # vLLM puts the sampled token first, whatever its rank, so order starts second.
            bound, first = ceiling, True
            for alternative in top:
                value = alternative.logprob
                if value is None or value > bound:
                    self._flag_value(token, value)
                elif first:
                    first = False
                else:
                    bound = value
        return size

    def take_columns(self, logprobs: Logprobs, tokens: list[str], echo: bool) -> int:
        """The same for the completions shape."""
        texts, values = logprobs.tokens or [], logprobs.token_logprobs or []
        tops = logprobs.top_logprobs or [None] * len(texts)
        if not len(texts) == len(values) == len(tops):
            sizes = f"{len(texts)} tokens, {len(values)} logprobs and {len(tops)} top_logprobs"
            self._flags.damage("logprobs", "columns-differ", f"There are {sizes}.")
            return 0
        ceiling, size = self._ceiling, 0
        for text, value, top in zip(texts, values, tops, strict=True):
            tokens.append(text)
            size += PIECE_BYTES + len(text)
            if value is None and echo and len(tokens) == 1:
                continue  # nothing predicts a prompt's first token
            if value is None or value > ceiling:
                self._flag_value(text, value)
                continue
            if not top or len(top) != self._alternatives:
                self._check_count(text, len(top or ()), spare=1)
            for value in top.values() if top else ():
                if value is None or value > ceiling:
                    self._flag_value(text, value)
        return size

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
