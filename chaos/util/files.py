"""Writing files."""

import secrets
from contextlib import suppress
from pathlib import Path

# The mode of a run's files, which may quote prompts and answers.
PRIVATE = 0o600


def write_whole(path: Path, text: str, mode: int = 0o666) -> None:
    """A reader sees the old file or the new, never a part."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    draft.touch(mode, exist_ok=False)
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
