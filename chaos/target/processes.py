"""The server's process tree. psutil checks each pid's start time before it signals."""

import os
from contextlib import suppress
from typing import Literal, get_args

import psutil

Role = Literal["api", "engine", "worker"]
ROLES: tuple[Role, ...] = get_args(Role)
_TITLES: dict[Role, tuple[str, ...]] = {
    "api": ("VLLM::APIServer",),
    "engine": ("VLLM::EngineCore",),
    "worker": ("VLLM::Worker", "VllmWorker"),
}


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def birth(pid: int) -> float:
    """Tells a process from a later one with its pid, even after the system's clock was set."""
    booted = psutil.boot_time() if psutil.LINUX else 0
    return round(psutil.Process(pid).create_time() - booted, 2)


def title(process: psutil.Process) -> str:
    """Its name as vLLM sets it, or else its program's, with the pid."""
    words = _words(process)
    name = next((word for word in words if word.startswith("VLLM::")), words[0] if words else "")
    return f"{name.rpartition('/')[2] or 'process'} (pid {process.pid})"


def _words(process: psutil.Process) -> list[str]:
    try:
        return [word.strip() for word in process.cmdline() if word.strip()]
    except psutil.Error:
        return []


class ProcessTree:
    def __init__(self, pid: int) -> None:
        self.root = psutil.Process(pid)
        # Remembered, because an orphan can no longer be found from the root.
        self._known = {self.root}

    def members(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            self._known.update(self.root.children(recursive=True))
        self._known = {p for p in self._known if is_alive(p) and p.pid != os.getpid()}
        return sorted(self._known, key=lambda process: process.pid)

    def with_role(
        self, role: Role, members: list[psutil.Process] | None = None
    ) -> list[psutil.Process]:
        """Finding the members reads all of /proc, so a caller that has them passes them."""
        members = self.members() if members is None else members
        found = [p for p in members if any(word.startswith(_TITLES[role]) for word in _words(p))]
        if found or role != "api":
            return found
        # A lone API server has no title. It is the parent of the engine, where there is one.
        parents = set()
        for engine in self.with_role("engine", members):
            with suppress(psutil.Error):
                parents.add(engine.ppid())
        return [p for p in members if p.pid in (parents or {self.root.pid})]
