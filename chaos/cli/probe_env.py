"""`vllm-chaos probe-env`."""

import os
import shlex
from typing import Annotated

import typer


def probe_env(
    directory: Annotated[
        str, typer.Argument(metavar="DIR", help="For the probe's sockets. Made if it is missing.")
    ],
) -> None:
    """Print the shell lines that put the probe into a vLLM that you start.

    Run eval "$(vllm-chaos probe-env DIR)", start the server, and soak it with --probe-dir DIR.
    """
    from chaos.target.probe import private_directory, probe_environment

    for name, value in probe_environment(private_directory(directory), os.environ).items():
        print(f"export {name}={shlex.quote(value)}")
