"""Finding the way out of a grammar that is known only by its bitmask."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random
from string import ascii_uppercase, digits

from .prose import WORDS
from .vocabulary import Vocabulary

# After this many tokens, take every chance to close what is open.
_HURRY_AFTER = 16


class GrammarWalk:
    def __init__(self, vocabulary: Vocabulary, end: list[int]) -> None:
        def characters(text: str) -> list[int]:
            return vocabulary.whole(character.encode() for character in text)

        self._end = end
        self._closers = characters("\"'}])>")
        self._tag_start = characters("<")
        self._words = vocabulary.whole(word.encode() for word in WORDS)
        # A run of one kind of character is usually ended by a character of another.
        marks = characters("!#$%&*+,-./:;=?@^`|~")
        self._turns = [marks, *map(characters, ("{[(<", " ", ascii_uppercase, digits))]
        self._any_byte = vocabulary.whole(bytes([byte]) for byte in [0x0A, *range(0x20, 0xF5)])

    def wishes(self, written: int, bits: int) -> Iterator[int]:
        """Tokens in order of preference; the first that the grammar permits is taken."""
        rng = Random(bits)
        turns = rng.sample(self._turns, len(self._turns))
        # Not always first: what looks like a closer can be mere text.
        turns.insert(0 if rng.random() < 0.8 else len(turns), self._closers)
        if written >= _HURRY_AFTER or (written and rng.random() < 0.3):
            kinds = [self._end, *turns, self._words]
        else:
            kinds = [self._words, *turns]
        for kind in [*kinds, self._any_byte, self._end]:
            turn = rng.randrange(len(kind) or 1)
            for token in kind[turn:] + kind[:turn]:
                # A grammar may allow a special token's text, which no model would spell out.
                yield from self._end if token in self._tag_start else ()
                yield token
