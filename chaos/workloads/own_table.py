"""Reads the rows of a CSV or TSV file, as spreadsheets save them, holding one at a time."""

import csv
from collections.abc import Collection, Iterator
from itertools import chain, islice

from chaos.workloads.own_file import LONGEST_RECORD, BadLineError

# A title, or Excel's `sep=;`, may stand above the header.
_LINES_TO_HEADER = 20
_DELIMITERS = ",;\t|"
# For a lone column, where a comma that nobody quoted is part of the text.
_NO_DELIMITER = "\x1f"


def read_rows(
    lines: Iterator[tuple[int, str]], columns: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the first line that names one of `columns`. Names come in lower case."""
    csv.field_size_limit(LONGEST_RECORD)
    for line, text in islice(lines, _LINES_TO_HEADER):
        for delimiter in _DELIMITERS:
            names = [name.strip().lower() for name in _cells(text, delimiter)]
            if known := [name for name in names if name in columns]:
                if len(known) > len(set(known)):
                    raise BadLineError(line, "Two columns of prompts have the same name.")
                yield from _rows(lines, line, names, delimiter if names[1:] else _NO_DELIMITER)
                return
    raise BadLineError(1, f"The header must name one of the columns {', '.join(columns)}.")


def _cells(text: str, delimiter: str) -> list[str]:
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _rows(
    lines: Iterator[tuple[int, str]], header: int, names: list[str], delimiter: str
) -> Iterator[tuple[int, dict[str, str]]]:
    texts = (text for _, text in lines)
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = header + 1
    try:
        for row in reader:
            cells = [cell.strip(" \t\n\x1a") for cell in row]
            if any(cells[len(names) :]):
                problem = f"The row has {len(cells)} cells, and the header {len(names)}."
                raise BadLineError(start, f'{problem} Put a text that holds {delimiter!r} in "".')
            # Files that were joined repeat their header.
            if any(cells) and [cell.lstrip("\ufeff").lower() for cell in cells] != names:
                yield start, dict(zip(names, chain(cells, [""] * len(names)), strict=False))
            start = header + reader.line_num + 1
    except csv.Error as error:
        advice = 'Close each quote, and write a quote inside a text as "".'
        raise BadLineError(start, f"It is not CSV ({error}). {advice}") from None
