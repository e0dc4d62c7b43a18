"""The Locust that `vllm-chaos soak` starts."""

import socket
import sys
from pathlib import Path

from chaos.config.workers import Workforce
from chaos.target.child import Child
from chaos.target.guardian import Guardian


def start_locust(
    channel: socket.socket, workforce: Workforce, log: Path, guardian: Guardian
) -> Child:
    """Takes over `channel`, Locust's end of the socket."""
    argv = [sys.executable, "-P", "-m", "chaos.load", str(channel.fileno())]
    if workforce.needs_master:
        argv += map(str, (workforce.local, workforce.remote, *workforce.address))
    with channel, log.open("ab") as output:
        return Child(argv, guardian, output, pass_fds=[channel.fileno()])
