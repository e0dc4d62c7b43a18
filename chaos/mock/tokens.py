"""The mock's tokenizer: runs of up to eight letters or digits, and single other characters."""

import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

VOCABULARY_SIZE = 49152
_PLAIN_WORDS = (
    "the a of and to in it is was for on with as by at from river stone cloud garden lamp "
    "window paper engine harbour meadow signal winter copper ladder market planet quiet bright "
    "slow early narrow gentle walks turns keeps finds opens carries follows waits café naïve"
)
# U+2028 breaks readers that split lines as text.
WORDS = (*(f" {word}" for word in _PLAIN_WORDS.split()), ",", ".", "\n", " 世界", " 🙂", "\u2028")
_TOKEN = re.compile(r" ?[^\W_]{1,8}| ?\S|\s")

TokenKind = Literal["content", "reasoning", "markup", "call", "arguments"]


class SpelledToken(NamedTuple):
    name: str  # As logprobs show it.
    text: str  # What it adds to the answer.
    kind: TokenKind = "content"
    call: int = 0


END = SpelledToken("<|im_end|>", "")
PADDING = SpelledToken("<|endoftext|>", "")


def split(text: str) -> Iterator[str]:
    return (match[0] for match in _TOKEN.finditer(text))


def tokens(text: str, kind: TokenKind = "content", call: int = 0) -> Iterator[SpelledToken]:
    return (SpelledToken(name, name, kind, call) for name in split(text))


def name_of(token_id: int) -> str:
    return WORDS[token_id % len(WORDS)]


@lru_cache(maxsize=4096)
def id_of(name: str) -> int:
    return WORDS.index(name) if name in WORDS else zlib.crc32(name.encode()) % VOCABULARY_SIZE
