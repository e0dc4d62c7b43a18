"""Reading text, and keeping that of users, models and servers harmless and short."""

import errno
import json
import re
from collections.abc import Container, Iterable
from pathlib import Path

# Control characters, bidirectional overrides and lone surrogates; tab and newline stay.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_VARYING = re.compile(r"\b(?=[\w-]*\d)[\w-]{8,}|\d+(?:\.\d+)?")
REDACTED = "[redacted]"


def encoding_of(start: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM, from a file's first four bytes."""
    return json.detect_encoding(start)


def read_text(path: Path, limit: int) -> str:
    """Raises UnicodeDecodeError, or OSError, which a file of over `limit` bytes gets too."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        size = f"{limit >> 20} MB" if limit >> 20 else f"{limit >> 10} KB"
        raise OSError(errno.EFBIG, f"The file is larger than the limit of {size}")
    return data.decode(encoding_of(data))


def printable(text: str) -> str:
    """`text` with whatever a terminal would act on written as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def slug(message: str, words: int = 6) -> str:
    """The start of a message without its ids, numbers and quoted parts, for signatures."""
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", " ", message[:300])
    found = re.findall(r"[a-z]+", _VARYING.sub(" ", unquoted).lower())
    return "-".join(found[:words])[:60] or "no-message"


class Redactor:
    """Replaces secrets in anything that is about to be stored or shown."""

    # Shorter values, such as the customary "EMPTY", would blank out ordinary words.
    SHORTEST_SECRET = 6

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: list[str] = []
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        kept = {secret for secret in secrets if len(secret) >= self.SHORTEST_SECRET}
        self._secrets = sorted({*self._secrets, *kept}, key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text

    def values(self, plain: object, keep: Container[str] = ()) -> object:
        """Redacts the strings in JSON-like data, but for its keys and the values under `keep`."""
        if isinstance(plain, str):
            return self.text(plain).encode(errors="backslashreplace").decode()
        if isinstance(plain, dict):
            return {
                key: item if key in keep else self.values(item, keep) for key, item in plain.items()
            }
        if isinstance(plain, list | tuple):
            return [self.values(item, keep) for item in plain]
        return plain

    def data(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret.encode(errors="surrogateescape"), REDACTED.encode())
        return data
