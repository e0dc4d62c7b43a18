"""Reads a bundle or a verdict that the user names."""

from pathlib import Path
from typing import TypeVar

import msgspec

from chaos.scenario import from_plain
from chaos.util.errors import UsageError
from chaos.util.text import read_text

FORMAT = 1
T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def read_document(path: Path, kind: type[T], what: str, limit: int) -> T:
    """`what` names it in an error, as in "a bundle"."""
    try:
        data = read_text(path, limit)
        if (found := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
            raise UsageError(f"{path} has format {found}. Upgrade vllm-chaos.")
        return msgspec.json.decode(data, type=kind, dec_hook=from_plain)
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError) as error:
        raise UsageError(f"{path} is not {what}: {error}.") from None
