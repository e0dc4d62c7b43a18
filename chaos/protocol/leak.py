"""Text that a response's own tokens do not account for.

Tokens may hold more than the text (special tokens, stop strings, tool markup), so the text need
only be a subsequence of them.
"""

import re
from collections import Counter

from chaos.protocol.violations import Flags, quote

# Tokenizers add, drop and disguise spaces.
_SPACE = re.compile(r"[\s▁\ufffd]+")
# A token that holds part of a character, or that is shown in a byte-level alphabet.
_UNDECODED = re.compile(r"[\ufffdĠĊ]|<0x[0-9A-F]{2}>|bytes:|[Â-ô][¡-¿Ģ-Ń]")
# Such tokens hide any character but ASCII letters and digits. They hide those too in a special
# token, or next to a character that was never completed.
_HIDDEN = re.compile(
    r"<[^<>\s]{1,40}>|\[[^\[\]\s]{1,40}\]|[^\s\ufffd]{0,8}\ufffd|[^0-9A-Za-z]",
)
# vLLM looks back four tokens to finish a character; a longer run loses its first letters.
_LONG_RUN = re.compile("0{5,}")
_LETTERS_PER_RUN = 8
# SentencePiece and OpenAI spell a byte by its number, even where it is a letter.
_ASCII_BYTE = re.compile(r"<0x([0-7][0-9A-F])>|\\x([0-7][0-9a-f])")


def check_leak(
    flags: Flags, text: str, tokens: list[str], detail: str = "text-without-tokens"
) -> None:
    joined = "".join(tokens)
    if not tokens or text in joined or tokens[0].startswith("token_id:"):
        return
    allowance = 0
    if "" in tokens or _UNDECODED.search(joined):
        wanted = _HIDDEN.sub("", text)
        blanks = "".join("1" if token else "0" for token in tokens)
        allowance = _LETTERS_PER_RUN * len(_LONG_RUN.findall(blanks))
    else:
        wanted = _SPACE.sub("", text)
    letters = _ASCII_BYTE.sub(lambda byte: chr(int(byte[1] or byte[2], 16)) + byte[0], joined)
    if allowance:
        # Where letters may be absent, order cannot be followed cheaply; amounts still can.
        leaked = (Counter(wanted) - Counter(letters)).total() > allowance
    else:
        supply = iter(letters)
        leaked = not all(character in supply for character in wanted)
    if leaked:
        start = max(0, _common_length(text, joined) - 20)
        sentence = (
            f"From character {start}, the text is {quote(text[start:])} "
            f"but its {len(tokens)} tokens spell {quote(joined[start:])}."
        )
        flags.add("text-leak", detail, sentence)


def _common_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
