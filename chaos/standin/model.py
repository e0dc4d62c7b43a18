"""The next token, as a function of the context and the request alone."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import islice
from random import Random
from zlib import crc32

from .chance import scramble
from .distribution import Distribution
from .prose import Prose
from .request import SamplingRequest
from .sampler import Rules, draw
from .script import Markup, Script, plan
from .vocabulary import Vocabulary
from .walk import GrammarWalk

# Free text has a one-in-so-many chance to end at each token past the shortest length.
_SHORTEST_ANSWER = 8
_ENDING_ODDS = 48
_SURE, _UNSURE = 5.0, 1.5


class Model:
    def __init__(self, vocabulary: Vocabulary, end_token: int | None, markup: Markup) -> None:
        self.vocabulary = vocabulary
        self.end = [end_token] if end_token is not None and end_token < vocabulary.size else []
        self.markup = markup
        self.prose = Prose(vocabulary)
        self.walk = GrammarWalk(vocabulary, self.end)

    def prompt_odds(self, prompt: array[int]) -> Iterator[Distribution]:
        """The distribution after each token of `prompt`."""
        digest = 0
        for position in range(len(prompt)):
            digest = crc32(prompt[position : position + 1], digest)
            bits = scramble(digest)
            yield Distribution(self.vocabulary.size, self.prose.next_words(bits), bits, _UNSURE)


class ModelAnswer:
    """One request's use of the model. What it keeps between tokens is only a memo."""

    def __init__(self, model: Model, request: SamplingRequest) -> None:
        self._model = model
        self._request = request
        self._seed = 0 if request.greedy else scramble(request.seed)
        size = model.vocabulary.size
        self._favoured = [t for t, bias in request.logit_bias.items() if bias > 0 and 0 <= t < size]
        self._planned: tuple[int, Script] | None = None

    def next_token(self, context: array[int], mask: bytes | None) -> tuple[int, Distribution]:
        model, request = self._model, self._request
        size = model.vocabulary.size
        bits = scramble(crc32(context))
        luck = scramble(bits, self._seed)
        rules = Rules(request, context[request.prompt_length :], mask)

        wishes = self._wishes(context, luck, masked=mask is not None)
        wish = list(islice(filter(rules.permit, wishes), 1))
        favourites = wish or model.prose.next_words(bits)
        odds = Distribution(size, favourites, bits, _SURE if wish else _UNSURE)
        candidates = list(filter(rules.permit, favourites)) or rules.last_resort(size, luck)
        candidates += filter(rules.permit, self._favoured)
        return draw(candidates or model.end or [0], odds, request, scramble(luck)), odds

    def _script(self, prompt: array[int]) -> Script:
        digest = crc32(prompt)
        if self._planned is None or self._planned[0] != digest:
            text = self._model.vocabulary.spell(prompt).decode(errors="replace")
            rng = Random(scramble(digest, self._seed))
            script = plan(text, self._request.grammar, rng, self._model.markup)
            self._planned = digest, script
        return self._planned[1]

    def _wishes(self, context: array[int], luck: int, *, masked: bool) -> Iterator[int]:
        """Tokens that come before free text, best first."""
        model = self._model
        script = self._script(context[: self._request.prompt_length])
        output = context[self._request.prompt_length :]
        # Every token has at least one byte, so a longer output is past the script.
        if len(output) <= len(script.text):
            written = model.vocabulary.spell(output)
            yield from model.vocabulary.starts(script.next_piece(written))
            if script.final and written == script.text:
                yield from model.end
        yield from model.prose.rest_of_character(model.vocabulary.spell(context[-3:]), luck)
        if masked:
            yield from model.walk.wishes(len(output), luck)
        elif len(output) >= _SHORTEST_ANSWER + len(script.text) // 3 and not luck % _ENDING_ODDS:
            yield from model.end
