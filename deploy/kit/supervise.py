"""Usage: python3 supervise.py vllm serve MODEL ...

Restarts a server inside its container, so that a tester beside it keeps its processes in reach.
Its pid, the server's log and the probe's sockets go into this file's folder.
It runs on the Python of the server's image, with the standard library alone.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOG = HERE / "server.log"
LARGEST_LOG = 64 * 1024 * 1024
PAUSE, STOP_LIMIT = 2.0, 20.0


def copy_output(pipe: int) -> None:
    """To the container's log, and to a file of which one older part is kept."""
    while data := os.read(pipe, 1 << 16):
        # A full disk must not block the server.
        with suppress(OSError):
            if LOG.exists() and LOG.stat().st_size > LARGEST_LOG:
                LOG.replace(HERE / "server.log.1")
            with LOG.open("ab") as log:
                log.write(data)
        with suppress(OSError):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def server_environment() -> dict[str, str]:
    """With what `vllm-chaos probe-env` would print."""
    sockets = HERE / "sockets"
    sockets.mkdir(mode=0o700, exist_ok=True)
    env = dict(os.environ, PYTHONUNBUFFERED="1", CHAOS_PROBE_DIR=str(sockets))
    env["PYTHONPATH"] = ":".join(filter(None, [f"{HERE}/probe/site", env.get("PYTHONPATH")]))
    if "VLLM_PLUGINS" in env:
        env["VLLM_PLUGINS"] = ",".join(filter(None, [env["VLLM_PLUGINS"], "chaos_probe"]))
    return env


def serve_once(command: list[str], env: dict[str, str], output: int) -> None:
    server = subprocess.Popen(
        command, env=env, stdout=output, stderr=output, start_new_session=True
    )
    try:
        print(f"The server exited with status {server.wait()}. Starting it again.", flush=True)
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(STOP_LIMIT)
        # An engine that outlives its API server would keep the GPU from the next one.
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def main(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    env, (pipe, output) = server_environment(), os.pipe()
    threading.Thread(target=copy_output, args=[pipe], daemon=True).start()
    LOG.touch()
    (HERE / "pid").write_text(str(os.getpid()))
    while True:
        try:
            serve_once(command, env, output)
        except OSError as error:
            sys.exit(f"Can't run {command[0]}: {error.strerror}.")
        time.sleep(PAUSE)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
