"""The project's own files, wherever it is installed, and an archive that pip can install."""

import gzip
import io
import tarfile
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
# A wheel carries these inside the package; a checkout has them beside it.
_HOME = PACKAGE if (PACKAGE / "locustfiles").is_dir() else PACKAGE.parent
FOR_USERS = ("locustfiles/*.py", "dashboards/*.json", "deploy/**/*")
_FOR_BUILDS = ("pyproject.toml", "constraints.txt", "README.md")
ARCHIVE = Path("deploy", "vllm-chaos.tar.gz")


def project_files(*patterns: str) -> dict[Path, Path]:
    """By their paths in a checkout."""
    found = {name: _HOME / name for pattern in patterns for name in _files(_HOME, pattern)}
    found.pop(ARCHIVE, None)
    return found


def source_archive() -> bytes:
    """The same bytes for the same files, so that Git and Docker's cache see no change."""
    files = project_files(*FOR_USERS, *_FOR_BUILDS)
    carried = set(files.values())
    for name in _files(PACKAGE, "**/*"):
        if PACKAGE / name not in carried:
            files["chaos" / name] = PACKAGE / name
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in sorted(files.items()):
            content = path.read_bytes()
            entry = tarfile.TarInfo(f"vllm-chaos/{name.as_posix()}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), mtime=0)


def _files(folder: Path, pattern: str) -> Iterator[Path]:
    """Without hidden ones, since Compose's .env may hold keys."""
    for path in sorted(folder.glob(pattern)):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
            yield name
