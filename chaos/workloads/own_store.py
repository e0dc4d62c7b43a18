"""A checked copy of the user's records that stays on disk, and what they ask of a server."""

import gzip
import json
import os
import tempfile
import weakref
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, cast

from chaos.protocol import api_at
from chaos.util.errors import UsageError
from chaos.workloads import own_file
from chaos.workloads.own_file import BadLineError, read_lines, read_records, read_text_records
from chaos.workloads.own_records import (
    PROMPT_KEYS,
    Record,
    from_row,
    has_picture,
    is_constrained,
    understand,
)
from chaos.workloads.own_table import read_rows

MAX_RECORDS = 2_000_000
_MAX_MODELS = 1000
_GZIP = b"\x1f\x8b"


@dataclass
class RecordGroup:
    """The records that have something in common."""

    count: int = 0
    first_line: int = 0

    def add(self, line: int) -> None:
        self.count, self.first_line = self.count + 1, self.first_line or line

    def __bool__(self) -> bool:
        return bool(self.count)

    def __str__(self) -> str:
        line = f"line {self.first_line}"
        return f"{line} goes" if self.count == 1 else f"{line} and {self.count - 1:,} more go"


class Records:
    """Any one can be read at once."""

    def __init__(self, path: Path) -> None:
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._copy.close)
        self._ends = array("Q", [0])
        # The whole requests, by the paths that they may be for and by the model that they name.
        self.routes: dict[tuple[str, ...], RecordGroup] = defaultdict(RecordGroup)
        self.models: dict[str, RecordGroup] = defaultdict(RecordGroup)
        self.prompts, self.pictures = RecordGroup(), RecordGroup()
        self.has_constraints = False
        for line, value in _values(path):
            self._add(line, value)
        self._copy.flush()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Record:
        start, end = self._ends[index], self._ends[index + 1]
        turns, system, paths, body = json.loads(os.pread(self._copy.fileno(), end - start, start))
        return Record(turns, system, tuple(paths), body)

    def _add(self, line: int, value: Any) -> None:
        try:
            record = understand(value)
            data = json.dumps(record, ensure_ascii=False, allow_nan=False).encode()
        except UnicodeError:
            raise BadLineError(line, "An escape spells half of a character.") from None
        except ValueError as error:
            raise BadLineError(line, str(error)) from None
        if record is None:
            return
        if len(self) == MAX_RECORDS:
            raise BadLineError(line, f"The file has more than {MAX_RECORDS:,} records.")
        self._ends.append(self._ends[-1] + self._copy.write(data))
        (self.prompts if record.turns else self.routes[record.paths]).add(line)
        model = record.body.get("model")
        if isinstance(model, str) and (model in self.models or len(self.models) < _MAX_MODELS):
            self.models[model].add(line)
        # Only a model that generates text is probed for pictures.
        if has_picture(record.body) and api_at(record.paths[0]).budget_fields:
            self.pictures.add(line)
        self.has_constraints |= is_constrained(record.body)


def _values(path: Path) -> Iterator[tuple[int, Any]]:
    """The name tells a table and plain text from JSON, since a prompt may look like anything."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with path.open("rb") as raw:
        file = cast(BinaryIO, gzip.open(raw)) if raw.peek(2).startswith(_GZIP) else raw  # noqa: SIM115
        if suffix in (".csv", ".tsv"):
            for line, row in read_rows(read_lines(file), PROMPT_KEYS):
                yield line, from_row(row)
        else:
            yield from read_text_records(file) if suffix == ".txt" else read_records(file)


def records_of(file: str) -> Records:
    path = Path(file)
    try:
        status = path.stat()
        if not path.is_file():
            raise UsageError(f"{path} is not a regular file.")
        if status.st_size > own_file.LARGEST_FILE:
            raise UsageError(f"{path} is larger than the limit of 2 GiB.")
        records = _read_once(path, status.st_mtime_ns, status.st_size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except BadLineError as error:
        raise UsageError(f"{path}, {error}") from None
    if not len(records):
        raise UsageError(f"{path} holds no prompt or request.")
    return records


@lru_cache(maxsize=1)
def _read_once(path: Path, *_version: int) -> Records:
    return Records(path)
