"""Reads the records of a JSON Lines file, a JSON array or plain text, holding one at a time."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO

from chaos.util.text import encoding_of

LARGEST_FILE = 2 * 1024**3
LONGEST_RECORD = 8 * 1024 * 1024
DEEPEST_NESTING = 64
_PIECE = 64 * 1024
_UNDECODED = re.compile("[\ud800-\udfff]")
# A line of plain text may begin with a bracket too, as in "[INST]".
_JSON_OBJECT, _JSON_ARRAY = re.compile(r'\{\s*"'), re.compile(r'\[\s*($|["{])')
_BLANK = " \t\n\ufeff\x1a"
_TOO_LONG = f"The record is longer than the limit of {LONGEST_RECORD:,} characters."
_TOO_DEEP = f"The record nests deeper than the limit of {DEEPEST_NESTING} levels."

Pieces = Iterator[tuple[int, str]]


class BadLineError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read_records(file: BinaryIO) -> Iterator[tuple[int, Any]]:
    """Each record with the number of the line that it starts on."""
    pieces = _pieces(file)
    for line, piece in pieces:
        if start := piece.lstrip(_BLANK):
            read = _array_items if start.startswith("[") else _lines
            yield from read(chain([(line, start)], pieces))
            return


def read_text_records(file: BinaryIO) -> Iterator[tuple[int, Any]]:
    """Each line is a prompt, unless it is JSON."""
    pieces = _pieces(file)
    for line, piece in pieces:
        if start := piece.lstrip(_BLANK):
            rest = chain([(line, start)], pieces)
            yield from _array_items(rest) if _JSON_ARRAY.match(start) else _texts(rest)
            return


def read_lines(file: BinaryIO) -> Pieces:
    return _whole_lines(_pieces(file))


def _pieces(file: BinaryIO) -> Pieces:
    """Lines, the long ones in parts."""
    encoding = encoding_of(file.read(4))
    file.seek(0)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    line, size = 1, 0
    with io.TextIOWrapper(file, encoding, errors) as text:
        try:
            while piece := text.readline(_PIECE):
                if not piece.isascii() and _UNDECODED.search(piece):
                    raise UnicodeError
                # A small gzip file can hold any amount.
                if (size := size + len(piece)) > LARGEST_FILE:
                    raise BadLineError(line, "The text is larger than the limit of 2 GiB.")
                yield line, piece
                line += piece.endswith("\n")
        except UnicodeError:
            raise BadLineError(line, "It is not UTF-8 or UTF-16. Save the file as UTF-8.") from None


def _whole_lines(pieces: Pieces) -> Pieces:
    text, start = "", 0
    for line, piece in chain(pieces, [(0, "\n")]):
        text, start = text + piece, start if text else line
        if len(text) > LONGEST_RECORD:
            raise BadLineError(start, _TOO_LONG)
        if text.endswith("\n"):
            yield start, text
            text = ""


def _lines(pieces: Pieces) -> Iterator[tuple[int, Any]]:
    for line, text in _whole_lines(pieces):
        if record := text.strip(_BLANK):
            yield line, _parse(line, record)


def _texts(pieces: Pieces) -> Iterator[tuple[int, Any]]:
    for line, whole in _whole_lines(pieces):
        text = whole.strip(_BLANK)
        if _JSON_OBJECT.match(text):
            yield line, _parse(line, text)
        elif text:
            yield line, _unquoted(text)


def _unquoted(text: str) -> str:
    with suppress(ValueError):
        if text.startswith('"'):
            return str(json.loads(text))
    return text


def _parse(line: int, text: str) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        raise BadLineError(line, _TOO_DEEP) from None
    except ValueError as error:
        is_syntax = isinstance(error, json.JSONDecodeError)
        detail = re.sub(r": line 1 (column \d+).*", r", \1", str(error)) if is_syntax else error
        advice = "Write one JSON value a line or one JSON array, or name the file .txt or .csv."
        raise BadLineError(line, f"It is not JSON ({detail}). {advice}") from None
    if text.count("[") + text.count("{") > DEEPEST_NESTING and _is_too_deep(value):
        raise BadLineError(line, _TOO_DEEP)
    return value


def _is_too_deep(value: Any, depth: int = 1) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return depth > DEEPEST_NESTING or any(_is_too_deep(item, depth + 1) for item in inner)


def _array_items(pieces: Pieces) -> Iterator[tuple[int, Any]]:
    import ijson  # type: ignore[import-untyped]

    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, use_float=True)
    builder, depth, size, start, line = ijson.ObjectBuilder(), 0, 0, 0, 1
    try:
        for line, piece in pieces:
            parser.send(piece.encode())
            size += len(piece)
            for event, value in events:
                start = line if depth <= 1 else start
                before = depth
                depth += event.startswith("start_") - event.startswith("end_")
                if depth > DEEPEST_NESTING + 1:
                    raise BadLineError(start, _TOO_DEEP)
                if before and depth:
                    builder.event(event, value)
                if before and depth == 1:
                    yield start, builder.value
                    builder, size = ijson.ObjectBuilder(), 0
            events.clear()
            if size > LONGEST_RECORD:
                raise BadLineError(start if depth > 1 else line, _TOO_LONG)
        parser.close()
    except (ijson.JSONError, ValueError) as error:
        said = error.args[0] if isinstance(error, ijson.JSONError) else error
        said = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
        raise BadLineError(line, f"It is not JSON ({said.splitlines()[0]}).") from None
