"""What the server's processes hold, by role, and how much more they may take."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import astuple

from chaos.events import ResourceUsage
from chaos.target.memory_limit import memory_room
from chaos.target.nvml import GpuShare
from chaos.target.processes import ROLES, ProcessTree

# The kernel drops and reloads mapped files as it likes, so they say nothing about a leak.
_HELD_MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)


def measure(
    tree: ProcessTree, gpus: Mapping[int, GpuShare], members: list[psutil.Process] | None = None
) -> tuple[dict[str, ResourceUsage], dict[str, ResourceUsage]]:
    """By role: the sum of what its processes use, and the least room that one of them has."""
    members = tree.members() if members is None else members
    roles = {process: role for role in ROLES for process in tree.with_role(role, members)}
    used: dict[str, list[ResourceUsage]] = {}
    room: dict[str, list[ResourceUsage]] = {}
    for process in members:
        role, gpu = roles.get(process, "other"), gpus.get(process.pid)
        with suppress(psutil.Error):
            usage = _usage(process, gpu)
            used.setdefault(role, []).append(usage)
            room.setdefault(role, []).append(_room(process, usage, gpu))
    return (
        {
            role: ResourceUsage(*(sum(f) if f else None for f in _known(each)))
            for role, each in used.items()
        },
        {
            role: ResourceUsage(*(min(f, default=None) for f in _known(each)))
            for role, each in room.items()
        },
    )


def _known(usages: list[ResourceUsage]) -> Iterable[list[int]]:
    for figures in zip(*map(astuple, usages), strict=True):
        yield [figure for figure in figures if figure is not None]


def _usage(process: psutil.Process, gpu: GpuShare | None) -> ResourceUsage:
    usage = ResourceUsage(
        1, _memory(process), threads=process.num_threads(), gpu_memory=gpu and gpu.used
    )
    # Another user's process shows its memory, but not its descriptors.
    with suppress(psutil.AccessDenied, OSError):
        usage.descriptors = process.num_fds()
        with os.scandir(f"/proc/{process.pid}/fd") as descriptors:
            usage.sockets = sum(map(_is_socket, descriptors))
    return usage


def _memory(process: psutil.Process) -> int:
    with suppress(OSError):
        if held := _HELD_MEMORY.findall(Path(f"/proc/{process.pid}/status").read_bytes()):
            return 1024 * sum(map(int, held))
    return process.memory_info().rss


def _is_socket(descriptor: os.DirEntry[str]) -> bool:
    try:
        # pathlib would intern each socket's name, and Python 3.12 never frees an interned string.
        return os.readlink(descriptor).startswith("socket:")  # noqa: PTH115
    except FileNotFoundError:
        return False


def _room(process: psutil.Process, usage: ResourceUsage, gpu: GpuShare | None) -> ResourceUsage:
    room = ResourceUsage(memory=memory_room(process.pid), gpu_memory=gpu and gpu.free)
    if psutil.LINUX and usage.descriptors is not None:
        with suppress(psutil.Error):
            limit, _ = process.rlimit(psutil.RLIMIT_NOFILE)
            if limit != psutil.RLIM_INFINITY:
                room.descriptors = room.sockets = max(0, limit - usage.descriptors)
    return room
