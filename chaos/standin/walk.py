"""Finding the way out of a grammar that is known only by its bitmask."""

from __future__ import annotations

import string
from collections.abc import Iterator
from random import Random

from .prose import WORDS
from .vocabulary import Vocabulary

# After this many tokens, take every chance to close what is open.
_HURRY_AFTER = 16


class Walk:
    def __init__(self, vocabulary: Vocabulary, end: list[int]) -> None:
        def characters(text: str) -> list[int]:
            return vocabulary.whole(character.encode() for character in text)

        closers, openers = "\"'}])>", "{[(<\\"
        self._end = end
        self._closers = characters(closers)
        self._openers = characters(openers)
        self._marks = characters("".join(sorted(set(string.punctuation) - set(closers + openers))))
        self._words = vocabulary.whole(word.encode() for word in WORDS)
        self._letters = characters(string.ascii_letters + string.digits)
        self._blanks = characters(" \n\t")
        self._other_bytes = vocabulary.whole(bytes([byte]) for byte in range(0x80, 0xF5))

    def wishes(self, written: int, bits: int) -> Iterator[int]:
        """Tokens in order of preference; the first that the grammar permits is taken."""
        rng = Random(bits)
        leaving = [self._end, self._closers, self._marks]
        staying = [self._words, self._letters]
        if rng.random() < 0.15:
            staying.insert(0, self._blanks)
        if written < _HURRY_AFTER and rng.random() < 0.3:
            leaving.insert(1, self._openers)
        if rng.random() < 0.2:  # A closer can be mere text, with the way out behind a mark.
            leaving = [self._end, self._marks, self._closers]
        if written >= _HURRY_AFTER:
            kinds = leaving + staying if rng.random() < 0.8 else [self._end, *staying, *leaving]
        else:
            kinds = leaving + staying if written and rng.random() < 0.35 else staying + leaving
        for kind in [*kinds, self._openers, self._other_bytes, self._blanks]:
            turn = rng.randrange(len(kind) or 1)
            yield from kind[turn:] + kind[:turn]
