"""Free text: plain words, some punctuation, and characters that take several tokens."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random

from .vocabulary import Vocabulary

_WORD_LIST = """
    the of and to in is that it for on with as at by from this but not or one all we can there
    when will each about how up out then many some so these would other into more two like see
    time could make than first been who now people made over down only way find use may water long
    little very after called just where most know get through back much before good new write our
    used man too any day same right look think also around another came come work three must
    because does part even place well such here take why help put different away again off went old
    number great tell say small every found still between name should home big give air line set
    river garden stone light morning window table paper market island winter music bridge forest
"""
WORDS = tuple(_WORD_LIST.split())
# U+2028 is a line break to some readers of streams, and must not be to ours.
RARE_CHARACTERS = "éñßжλ中語한龘€✓\u2028🙂🦊🚀𝄞"
_RARE = [character.encode() for character in RARE_CHARACTERS]
_LOWEST_SECOND_BYTE = {b"\xe0": b"\xa0", b"\xf0": b"\x90"}
_CHOICES = 5


def sentence(rng: Random, words: int) -> str:
    chosen = rng.choices(WORDS, k=words)
    if rng.random() < 0.3:
        chosen[-1] += " " + rng.choice(RARE_CHARACTERS)
    return " ".join(chosen).capitalize() + "."


class Prose:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        words = vocabulary.whole(f" {word}".encode() for word in WORDS)
        if len(words) < _CHOICES:
            words = vocabulary.whole(bytes([letter]) for letter in b"etaoinshrdlu ")
        marks = vocabulary.whole([b",", b",", b".", b".", b"\n"])
        rare = [token for text in _RARE for token in list(vocabulary.starts(text))[:1]]
        self._pool = words + marks * 3 + rare if words else list(range(vocabulary.size))

    def next_words(self, bits: int) -> list[int]:
        return [self._pool[(bits >> 11 * place) % len(self._pool)] for place in range(_CHOICES)]

    def rest_of_character(self, text: bytes, bits: int) -> Iterator[int]:
        """Tokens that go on with the character that `text` ends inside, if it does."""
        begun = _unfinished(text)
        if not begun:
            return
        endings = [rare[len(begun) :] for rare in _RARE if rare.startswith(begun)]
        endings = endings or [_LOWEST_SECOND_BYTE.get(begun, b"\x80")]
        yield from self._vocabulary.starts(endings[bits % len(endings)])


def _unfinished(text: bytes) -> bytes:
    """The bytes of the last character if it lacks some, else none."""
    for length in range(1, min(len(text), 3) + 1):
        byte = text[-length]
        if byte < 0x80:
            break
        if byte >= 0xC0:
            needed = 2 if byte < 0xE0 else 3 if byte < 0xF0 else 4
            return text[-length:] if length < needed else b""
    return b""
