"""How much more memory a process can get, from its cgroups and its host."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# By the controllers named in /proc/PID/cgroup: the mount, the limit's file and the usage's file.
_VERSIONS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}
_FILE_CACHE = re.compile(r"^(total_)?(?:in)?active_file (\d+)", re.MULTILINE)


def memory_room(pid: int, root: Path = Path("/")) -> int:
    return max(0, min([psutil.virtual_memory().available, *_cgroup_rooms(pid, root)]))


def _cgroup_rooms(pid: int, root: Path) -> Iterator[int]:
    try:
        lines = (root / f"proc/{pid}/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers not in _VERSIONS:
            continue
        mount, limit, usage = _VERSIONS[controllers]
        group = Path(path.lstrip("/"))
        for folder in (root / mount / each for each in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No limit is spelled "max".
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                yield room + _file_cache((folder / "memory.stat").read_text())


def _file_cache(stat: str) -> int:
    """It counts as used, but gives way. Version 1 lists it again with the child groups'."""
    found = _FILE_CACHE.findall(stat)
    return sum(int(size) for total, size in found if total) or sum(int(size) for _, size in found)
