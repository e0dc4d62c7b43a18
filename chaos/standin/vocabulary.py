"""Token ids to bytes and back, for byte-level and SentencePiece tokenizers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from .families import MARKERS

_LONGEST_MATCH = 24
_LONGEST_MARKER = max(len(marker.encode()) for marker in MARKERS)
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    def __init__(self, spellings: Mapping[int, bytes], size: int, special: Collection[int]) -> None:
        self.size = size
        self.spellings = [spellings.get(token, b"") for token in range(size)]
        self.ordinary = [t for t in range(size) if self.spellings[t] and t not in special]
        self._tokens = {self.spellings[token]: token for token in self.ordinary}
        wanted = {marker.encode() for marker in MARKERS}
        self.markers = {text: token for token, text in enumerate(self.spellings) if text in wanted}
        self._marker = re.compile(b"|".join(map(re.escape, self.markers)) or b"(?!)")

    @classmethod
    def from_names(
        cls, names: Mapping[str, int], size: int, special: Collection[int]
    ) -> Vocabulary:
        """From a tokenizer's `get_vocab()`."""
        spell = _byte_level_spelling if "Ġthe" in names or "Ġ" in names else _piece_spelling
        return cls({token: spell(name) for name, token in names.items()}, size, special)

    @classmethod
    def of_bytes(cls, size: int) -> Vocabulary:
        """For a server that has no tokenizer."""
        return cls({byte: bytes([byte]) for byte in range(256)}, size, ())

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join([self.spellings[token] for token in tokens if 0 <= token < self.size])

    def starts(self, text: bytes) -> Iterator[int]:
        """The tokens that `text` starts with, longest first. None ends inside a later marker."""
        if marker := self._marker.search(text, 0, _LONGEST_MATCH + _LONGEST_MARKER):
            if marker.start():
                text = text[: marker.start()]
            else:
                yield self.markers[marker[0]]
        for length in range(min(len(text), _LONGEST_MATCH), 0, -1):
            token = self._tokens.get(text[:length])
            if token is not None:
                yield token

    def whole(self, texts: Iterable[bytes]) -> list[int]:
        """The tokens of those `texts` that are one token long."""
        return [self._tokens[text] for text in texts if text in self._tokens]


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE names each unprintable byte by a code point from 256 up."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return dict(enumerate(unprintable, 256))


_ALPHABET = _byte_level_alphabet()


def _byte_level_spelling(name: str) -> bytes:
    try:
        return name.translate(_ALPHABET).encode("latin-1")
    except UnicodeEncodeError:  # An added token, named in plain text.
        return name.encode(errors="replace")


def _piece_spelling(name: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(name)
    return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode(errors="replace")
