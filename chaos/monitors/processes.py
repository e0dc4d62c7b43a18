"""Notices when the server, or one of its engines or workers, exits."""

import psutil

from chaos.monitors.recorder import Recorder, next_tick
from chaos.target.processes import ROLES, is_alive, title
from chaos.target.server import Server
from chaos.util import clock

_POLL = clock.TICK


def vital_processes(server: Server) -> dict[psutil.Process, str]:
    """Helpers such as compilers come and go. These stay for a server's whole life."""
    tree = server.tree
    if tree is None or server.has_exited:
        return {}
    vital = [tree.root, *(one for role in ROLES for one in tree.with_role(role))]
    return {process: title(process) for process in vital}


async def watch_processes(server: Server, recorder: Recorder) -> None:
    history = recorder.history
    vital = vital_processes(server)
    lifetime = history.lifetime
    recorder.note_source("process", bool(vital))
    while True:
        if history.lifetime != lifetime:
            vital, lifetime = vital_processes(server), history.lifetime
            recorder.note_source(
                "process", bool(vital), "" if vital else "The process of --pid is gone."
            )
        if gone := [name for process, name in vital.items() if not is_alive(process)]:
            recorder.sign("exit", f"Exited: {', '.join(gone)}.")
        elif server.is_launched and server.has_exited:
            recorder.sign("exit", "The server's process exited.")
        await next_tick(_POLL)
