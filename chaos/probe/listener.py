"""Takes orders over a Unix socket: a line of JSON for each, and one for its reply.

What an order sets up is undone when its connection closes, so it cannot outlast the tester.
Threads do the listening, since the event loop or the step may be the very thing that is stuck.
"""

from __future__ import annotations

import json
import os
import socket
import stat
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from .terms import LONGEST_LINE

# Called with the connection's undo stack, and the order's other fields as keywords.
Orders = Mapping[str, Callable[..., Any]]


@contextmanager
def harmless() -> Iterator[None]:
    """One line and no traceback, which would be taken for the server's own."""
    try:
        yield
    except Exception as error:
        print(f"The vllm-chaos probe is off in process {os.getpid()}: {error}", file=sys.stderr)


def listen(directory: str, role: str, orders: Orders) -> None:
    folder = Path(directory)
    folder.mkdir(mode=0o700, exist_ok=True)
    if stat.S_IMODE(folder.stat().st_mode) & 0o077:
        raise PermissionError(f"{folder} is open to other users; its mode must be 0700")
    # Containers that share the directory may share pids too.
    path = folder / f"{role}-{os.getpid()}-{os.urandom(2).hex()}.new"
    with ExitStack() as on_failure:
        server = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(str(path))
        server.listen()
        # The directory is the guard. A server that runs as root must admit the directory's owner.
        path.chmod(0o666)
        # Named only once it listens, since the tester removes a socket that refuses it.
        path.rename(path.with_suffix(".sock"))
        on_failure.pop_all()
    Thread(target=_accept, args=(server, orders), name="chaos-probe", daemon=True).start()


def _accept(server: socket.socket, orders: Orders) -> None:
    while True:
        try:
            connection, _ = server.accept()
            Thread(target=_converse, args=(connection, orders), daemon=True).start()
        except (OSError, RuntimeError):  # Out of descriptors or threads, for the moment.
            time.sleep(1)


def _converse(connection: socket.socket, orders: Orders) -> None:
    with suppress(Exception), connection, connection.makefile("rb") as lines, ExitStack() as undo:
        while (line := lines.readline(LONGEST_LINE)).endswith(b"\n"):
            connection.sendall(json.dumps(_carry_out(line, orders, undo)).encode() + b"\n")


def _carry_out(line: bytes, orders: Orders, undo: ExitStack) -> dict[str, Any]:
    try:
        fields = json.loads(line)
        name = fields.pop("order")
        if name not in orders:
            raise LookupError(f"This probe knows no order {name!r}.")
        return {"result": orders[name](undo, **fields)}
    except Exception as error:
        return {"error": str(error)[:1000] or type(error).__name__}
