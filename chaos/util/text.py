"""Reading text, and keeping that of users, models and servers harmless and short."""

import errno
import json
import re
from collections.abc import Container, Iterable, Sequence
from os.path import commonprefix
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

# Control characters, bidirectional overrides and lone surrogates; tab and newline stay.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_VARYING = re.compile(r"\b(?=[\w-]*\d)[\w-]{8,}|\d+(?:\.\d+)?")
# What GitHub Actions, Azure Pipelines and TeamCity take for a command in a job's output.
_CI_COMMAND = re.compile(r"^([^\S\n]*):(?=:[A-Za-z])|(?<=#)#(?=\w{0,16}\[)", re.MULTILINE)
# `_VARYING` would take quadratic time over one.
_LONG_WORD = re.compile(r"(?<![\w-])[\w-]{301,}")
# Keys and escapes.
_JSON_SYNTAX = re.compile(r'(?<!\\)"\w{1,64}":|\\u[0-9a-f]{4}|\\.')
# Fewer in a row, such as "is not a", may be in a prompt by chance.
_ECHO_WORDS = 4
_SLUG_WORDS = 6
_PLAIN_WORD = re.compile(r"[\w-]*", re.ASCII)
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
    """`text` with whatever a terminal or a CI system would act on written as an escape."""
    return without_ci_commands(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text))


def without_ci_commands(text: str) -> str:
    """The escapes are JSON's, so that JSON keeps its meaning."""
    return _CI_COMMAND.sub(lambda found: f"{found[1] or ''}\\u{ord(found[0][-1]):04x}", text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def slug(message: str, request: str = "") -> str:
    """The start of a message without its ids, numbers and quoted parts, for signatures.

    It ends where the message begins to repeat the JSON `request`, which is private and no cause.
    """
    found = _words_of(re.sub(r"'[^']*'|\"[^\"]*\"", " ", message[:300]))
    return "-".join(found[: _echo_start(found, request)])[:60] or "no-message"


def _echo_start(found: list[str], request: str) -> int:
    lowered = request.lower()
    for at in range(min(_SLUG_WORDS, len(found) - _ECHO_WORDS + 1)):
        phrase = found[at : at + _ECHO_WORDS]
        # The first test is quick, and spares most errors the second.
        if all(word in lowered for word in phrase):
            sent = " ".join(_words_of(_JSON_SYNTAX.sub(" ", request)))
            if f" {' '.join(phrase)} " in f" {sent} ":
                return at
    return _SLUG_WORDS


def _words_of(text: str) -> list[str]:
    return re.findall(r"[a-z]+", _VARYING.sub(" ", _LONG_WORD.sub(" ", text)).lower())


def program_only(command: Sequence[str]) -> list[str]:
    """Any argument of the user's own command may be a secret, such as a webhook's address."""
    return [*command[:1], *[REDACTED] * (len(command) > 1)]


# An event's text that cannot quote a prompt or an answer. --omit-prompts masks all other text.
OwnText = Annotated[str, "own text"]


class Redactor:
    """Replaces secrets in anything that is about to be stored or shown."""

    # A shorter secret is sought only as a whole word, since it may be part of an ordinary one.
    _LONG = 6
    # One of two characters is sought only with what precedes it in a header.
    _SHORTEST = 3
    # This much of a secret is hidden where a text was cut off inside it.
    _START = 12
    _PLACEHOLDERS = frozenset({"empty", "none", "null", "true", "false", REDACTED})

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: set[str] = set()
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        self.secrets |= {one for one in secrets if one.lower() not in self._PLACEHOLDERS}
        forms = {form for one in self.secrets for form in _spellings(one)}
        ordered = sorted(forms, key=lambda form: (-len(form), form))
        self._long = [form for form in ordered if len(form) >= self._LONG]
        short = [re.escape(form) for form in ordered if self._SHORTEST <= len(form) < self._LONG]
        words = "|".join(short) or "(?!)"
        self._words = re.compile(rf"(?<![^\W_])(?:{words})(?![^\W_])") if short else None
        self._quoted = re.compile(rf'(?<=: ")(?:{words})(?=")')

    def text(self, text: str) -> str:
        text = self._without_long(text)
        return self._words.sub(REDACTED, text) if self._words else text

    def code(self, text: str) -> str:
        """For JSON and scripts, where a short secret may be a number or a name of theirs."""
        text = self._without_long(text)
        return self._quoted.sub(REDACTED, text) if self._words else text

    def data(self, data: bytes) -> bytes:
        if not self.secrets:
            return data
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def values(self, plain: object, keep: Container[str] = (), field: str = "") -> object:
        """Redacts the strings in JSON-like data, but for its keys and plain words under `keep`."""
        if isinstance(plain, dict):
            return {key: self.values(item, keep, key) for key, item in plain.items()}
        if isinstance(plain, list | tuple):
            return [self.values(item, keep, field) for item in plain]
        if not isinstance(plain, str) or (field in keep and _PLAIN_WORD.fullmatch(plain)):
            return plain
        # A recorded request's body must stay JSON.
        redact = {"body": self.code, "detail": self.text}.get(field, self._value)
        text = redact(plain)
        return text.encode(errors="backslashreplace").decode()

    def _value(self, text: str) -> str:
        """A short secret must not spoil a name, a URL, or the first part of a signature."""
        if " " in text or not self._words:
            return self.text(text)
        text = self._without_long(text)
        head, colon, rest = text.partition(":")
        return text if rest.startswith("//") else head + colon + self.text(rest)

    def _without_long(self, text: str) -> str:
        for secret in self._long:
            text = text.replace(secret, REDACTED)
        # Only now, since two secrets may begin alike.
        for secret in self._long:
            start, end = secret[: self._START], secret[self._START :]
            if end and start in text:
                text, *rests = text.split(start)
                for rest in rests:
                    after = rest[len(commonprefix([end, rest])) :]  # noqa: RUF071
                    text += REDACTED + after if after[:1] in ("", "…", "\n", "@") else start + rest
        return text


def _spellings(secret: str) -> set[str]:
    """As it is, in JSON, in a URL, and as the words of a signature."""
    forms = {secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="backslashreplace")}
    if re.fullmatch(r"[A-Za-z_. -]+", secret):
        forms.add("-".join(re.findall("[a-z]+", secret.lower())))
    return forms
