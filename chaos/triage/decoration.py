"""Removes colour codes in all their spellings, and what Ray and pagers add to a line's end."""

import re

_ESCAPE = r"\^\[|#033|\\{1,8}(?:x1b|u001[bB]|033|e)|␛|\ufffd"
_COLOUR = re.compile(rf"\x1b\[[\d;?]*[A-Za-z]|(?:{_ESCAPE})?\[\d{{1,3}}(?:;\d{{1,3}}){{0,9}}m")
_COLOUR_END = re.compile(r"\[[\d;]{1,40}m")
_SUFFIX = re.compile(r"(?: \[repeated \d+x across cluster\][^\n\"]{0,300}+|\^M)$", re.MULTILINE)


def undecorated(text: str) -> str:
    # The quick tests spare most lines the slow patterns.
    if "\x1b" in text or _COLOUR_END.search(text):
        text = _COLOUR.sub("", text)
    if "^M" in text or " across cluster]" in text:
        text = _SUFFIX.sub("", text)
    return text
