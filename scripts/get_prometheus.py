"""Puts `prometheus` and `promtool` into the given folder, for the tests. It needs no root.

They come from PATH, or else from Debian's package. conda-forge's has no promtool.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

PROGRAMS = ("prometheus", "promtool")
_TIME_LIMIT = 600


class UnavailableError(Exception):
    pass


def on_path(_: Path) -> list[Path]:
    return [Path(_program(name)) for name in PROGRAMS]


def from_apt(scratch: Path) -> list[Path]:
    """Unpacked, since installing it would start a service. The package lists are our own."""
    (scratch / "lists" / "partial").mkdir(parents=True)
    places = [f"-oDir::State::Lists={scratch / 'lists'}", f"-oDir::Cache={scratch}"]
    apt = ["apt-get", "-q", "-oDebug::NoLocking=1", *places]
    _run(scratch, *apt, "update")
    for package in PROGRAMS:
        # Newer releases of Debian have promtool in a package of its own.
        if not (scratch / "usr" / "bin" / package).exists():
            _run(scratch, *apt, "download", package)
            _run(scratch, "dpkg-deb", "-x", str(next(scratch.glob(f"{package}_*.deb"))), ".")
    return [scratch / "usr" / "bin" / name for name in PROGRAMS]


SOURCES: dict[str, Callable[[Path], list[Path]]] = {
    "PATH": on_path,
    "apt": from_apt,
}


def install(folder: Path) -> list[str]:
    """Why each source failed, or nothing once one has worked."""
    reasons = []
    for name, fetch in SOURCES.items():
        with TemporaryDirectory() as scratch:
            try:
                for program in fetch(Path(scratch)):
                    _run(Path(scratch), str(program), "--version")
                    if program.resolve() != (folder / program.name).resolve():
                        shutil.copy(program, folder)
            except (UnavailableError, OSError, subprocess.TimeoutExpired) as error:
                reasons.append(f"  {name}: {error}")
            else:
                return []
    return reasons


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise UnavailableError(f"{name} was not found")


def _run(folder: Path, name: str, *words: str) -> None:
    argv = [_program(name), *words]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=_TIME_LIMIT)
    if done.returncode:
        last_line = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise UnavailableError(f"{name} failed: {last_line}")


if __name__ == "__main__" and (failures := install(Path(sys.argv[1]))):
    advice = "Put prometheus and promtool on PATH. 'make test-fast' needs neither."
    sys.exit("\n".join(["Prometheus could not be installed.", *failures, advice]))
