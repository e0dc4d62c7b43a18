"""The server's process tree. psutil checks each pid's start time before it signals."""

import os
import re
from contextlib import suppress
from typing import Literal, get_args

import psutil

ProcessRole = Literal["api", "engine", "worker"]
ROLES: tuple[ProcessRole, ...] = get_args(ProcessRole)
# VLLM_PROCESS_NAME_PREFIX replaces the VLLM of VLLM::EngineCore.
_TITLE = re.compile(r"[\w.-]+::(?:(?P<api>APIServer)|(?P<engine>EngineCore)|(?P<worker>Worker))")
RUST_FRONTEND = "vllm-rs"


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
    name = next((word for word in words if _TITLE.match(word)), words[0] if words else "")
    return f"{name.rpartition('/')[2] or 'process'} (pid {process.pid})"


def is_rust_frontend(process: psutil.Process) -> bool:
    program, command, *_ = [*_words(process), "", ""]
    return program.rpartition("/")[2] == RUST_FRONTEND and command in ("frontend", "serve")


def _has_role(process: psutil.Process, role: ProcessRole) -> bool:
    if role == "api" and is_rust_frontend(process):
        return True
    return any(
        ((found := _TITLE.match(word)) and found[role])
        or (role == "worker" and word.startswith("VllmWorker"))
        for word in _words(process)
    )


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

    @property
    def has_rust_frontend(self) -> bool:
        """Then the Python process that started it serves no request."""
        return any(map(is_rust_frontend, self.members()))

    def with_role(
        self, role: ProcessRole, members: list[psutil.Process] | None = None
    ) -> list[psutil.Process]:
        """Finding the members reads all of /proc, so a caller that has them passes them."""
        members = self.members() if members is None else members
        found = [p for p in members if _has_role(p, role)]
        if found or role != "api":
            return found
        # A lone API server has no title. It is the parent of the engine, where there is one.
        parents = set()
        for engine in self.with_role("engine", members):
            with suppress(psutil.Error):
                parents.add(engine.ppid())
        return [p for p in members if p.pid in (parents or {self.root.pid})]
