"""python main.py SOCKET MODULE,... PROGRAM...: import the modules, then run PROGRAM on request.

A forked process must look like one that was started afresh. So it is a child of the process that
asked for it, which gets its exit status, and it inherits nothing that vLLM has done since its
imports. The same holds for the engines and workers that the server starts with `spawn`: before a
process runs anything, it sets aside a spare copy of itself from which they are forked.
"""

from __future__ import annotations

import ctypes
import fcntl
import gc
import json
import multiprocessing.util
import os
import resource
import runpy
import select
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_MAX_FDS = 250
_TIMEOUT = 60


def request_fork(channel: socket.socket, fds: Sequence[int], /, **request: object) -> int:
    """Returns the pid of a new child of this process. After an OSError the channel is closed."""
    try:
        # The new process is orphaned on purpose, and goes to the nearest ancestor that asks.
        _adopt_orphans(True)
        channel.settimeout(_TIMEOUT)
        socket.send_fds(channel, [b" "], fds)
        channel.sendall(json.dumps(request).encode() + b"\n")
        if not (pid := channel.recv(32)):
            raise ConnectionResetError("the fork server is gone")
        return int(pid)
    except OSError:
        channel.close()
        raise
    finally:
        _adopt_orphans(False)


def _adopt_orphans(on: bool) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(on), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl")


def _serve(channel: socket.socket, *until: int) -> tuple[dict[str, Any], list[int]]:
    """Returns only in a forked process, with its request. Exits once one of `until` is closed."""
    while select.select([channel.fileno(), *until], [], [])[0] == [channel.fileno()]:
        with suppress(OSError):
            first_byte, fds, _, _ = socket.recv_fds(channel, 1, _MAX_FDS)
            if first_byte:
                with channel.makefile("rb") as lines:
                    request = json.loads(lines.readline())
                if (middle := os.fork()) == 0:
                    _detach(channel, new_session=not until)
                    return request, fds
                for fd in fds:
                    os.close(fd)
                if os.waitpid(middle, 0)[1] == 0:
                    continue
        break
    os._exit(0)


def _detach(channel: socket.socket, new_session: bool) -> None:
    middle = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == middle:
        time.sleep(0.001)
    if new_session:
        os.setsid()
    with channel:
        channel.sendall(b"%d" % os.getpid())


def _inherit(request: dict[str, Any], fds: list[int], starting: int) -> int:
    """Takes on what `spawn` would pass down. Returns the new number of `starting`."""
    resource.setrlimit(resource.RLIMIT_NOFILE, request["max_files"])
    above: int = max(request["fds"]) + 1
    moved = [fcntl.fcntl(fd, fcntl.F_DUPFD, above) for fd in (*fds, starting)]
    for fd in (*fds, starting):
        os.close(fd)
    for fd, number in zip(moved, request["fds"]):
        os.dup2(fd, number)
        os.close(fd)
    # Only what differs: setproctitle, which names vLLM's processes, needs the original strings.
    for name in os.environ.keys() - request["env"].keys():
        del os.environ[name]
    os.environ.update(request["env"].items() - os.environ.items())
    # It chose as it was imported, before vLLM set the variable for several API servers.
    if values := sys.modules.get("prometheus_client.values"):
        vars(values)["ValueClass"] = values.get_value_class()
    return moved[-1]


def _spawn_through(channel: socket.socket, spare: int) -> None:
    """While the spare lives, `multiprocessing` forks it where it would start a new Python."""
    spawn, lock = multiprocessing.util.spawnv_passfds, threading.Lock()
    owner = os.getpid()

    def fork_or_spawn(path: Any, args: Any, passfds: Any) -> int:
        words = list(map(os.fsdecode, args))
        is_plain = words[0] == sys.executable and words[-1] == "--multiprocessing-fork"
        if is_plain and os.getpid() == owner:
            fds = sorted({0, 1, 2, *map(int, passfds)})
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            request = {"argv": words[-3:], "env": dict(os.environ), "max_files": limit}
            with lock, suppress(OSError):
                return request_fork(channel, fds, fds=fds, **request)
        return spawn(path, args, passfds)

    def reap() -> None:
        with suppress(ChildProcessError):
            os.waitpid(spare, 0)
        with lock:
            channel.close()

    multiprocessing.util.spawnv_passfds = fork_or_spawn
    threading.Thread(target=reap, name="chaos-fork-server", daemon=True).start()


def _preload(modules: list[str]) -> None:
    # Collections find little to free here, and take a third of the time.
    gc.disable()
    for name in modules:
        # No release has them all. One that is needed fails again in the server, which reports it.
        with suppress(Exception):
            import_module(name)
    gc.collect()
    gc.freeze()
    gc.enable()


def _run(argv: list[str]) -> None:
    """As `python ARGV...` would."""
    if argv[0] == "-c":
        sys.argv = ["-c", *argv[2:]]
        exec(argv[1], {"__name__": "__main__"})
    elif argv[0] == "-m":
        sys.argv = argv[1:]
        runpy.run_module(argv[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = argv
        runpy.run_path(argv[0], run_name="__main__")


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    modules, argv = sys.argv[2].split(","), sys.argv[3:]
    sys.argv = argv[1:] if argv[0] == "-m" else argv
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(Path.cwd() if argv[0] == "-m" else Path(argv[0]).parent)
    channel.set_inheritable(False)
    _preload(modules)
    channel.sendall(b"ready")
    # The tester closes the other end of this pipe once the server is up, which ends the spares.
    _, [starting] = _serve(channel)
    passed: list[int] = []
    while True:
        ours, theirs = socket.socketpair()
        if spare := os.fork():
            break
        ours.close()
        for fd in passed:
            os.close(fd)
        request, fds = _serve(theirs, starting)
        starting = _inherit(request, fds, starting)
        argv, passed = request["argv"], [fd for fd in request["fds"] if fd > 2]
    theirs.close()
    os.close(starting)
    _spawn_through(ours, spare)
    _run(argv)


if __name__ == "__main__":
    main()
