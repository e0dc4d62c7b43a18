"""What the probe has noted of the code that ran. Each line of its file is one thing."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from chaos.probe.terms import AREAS


class Area(NamedTuple):
    name: str
    reached: int
    # In those of its modules that a server imported.
    branches: int


def read_coverage(path: Path) -> set[str]:
    try:
        return set(path.read_text(errors="replace").splitlines())
    except FileNotFoundError:
        return set()


def named(lines: Iterable[str], kind: str) -> list[str]:
    """The names of the kernels or the kinds of step, say."""
    return sorted(name for own, _, name in (line.partition(" ") for line in lines) if own == kind)


def areas_of(lines: set[str]) -> list[Area]:
    reached = Counter(line.partition(" ")[0] for line in named(lines, "branch"))
    sizes = (line.partition(" ") for line in named(lines, "module"))
    branches = {module: int(size) for module, _, size in sizes if size.isdecimal()}
    areas = []
    for name, packages in AREAS.items():
        starts = tuple(f"{package}." for package in packages)
        if own := [module for module in branches if f"{module}.".startswith(starts)]:
            areas.append(Area(name, *(sum(of[one] for one in own) for of in (reached, branches))))
    return areas
