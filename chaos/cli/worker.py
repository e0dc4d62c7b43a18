"""`vllm-chaos worker`."""

import os
from typing import Annotated

import typer

from chaos.config.workers import parse_address, worker_command


def worker(
    master: Annotated[str, typer.Argument(metavar="HOST[:PORT]", help="The master's address.")],
    stay: Annotated[bool, typer.Option("--stay", help="Wait for the next run too.")] = False,
) -> None:
    """Send load for a soak on another host.

    Start that soak with --remote-workers, or as `locust --master`. The worker waits for it, and
    leaves when the run is over. Run one worker for each core.
    """
    # In a process of its own, since importing Locust patches the standard library.
    argv = worker_command(parse_address(master, "The master's address"), stay)
    os.execv(argv[0], argv)
