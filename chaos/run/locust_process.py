"""The Locust that `vllm-chaos soak` starts."""

import socket
import sys
from pathlib import Path

from chaos.target.child import Child
from chaos.target.guardian import Guardian


def start_locust(channel: socket.socket, log: Path, guardian: Guardian) -> Child:
    """Takes over `channel`, Locust's end of the socket."""
    argv = [sys.executable, "-P", "-m", "chaos.load", str(channel.fileno())]
    with channel, log.open("ab") as output:
        return Child(argv, guardian, output, pass_fds=[channel.fileno()])
