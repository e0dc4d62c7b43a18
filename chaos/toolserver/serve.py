"""Runs the tool server. Nothing outside this function imports the MCP SDK."""

import logging
import socket
from importlib.metadata import PackageNotFoundError, version

from chaos.toolserver.access import shared_token
from chaos.util.errors import UsageError

_INSTALL = "Install the `mcp` extra: pip install '.[mcp]' in a clone."


def require_sdk() -> None:
    try:
        found = version("mcp")
    except PackageNotFoundError:
        raise UsageError(f"The tool server needs the MCP SDK. {_INSTALL}") from None
    if not found.startswith("2."):
        raise UsageError(f"The tool server needs MCP SDK 2, and this is {found}. {_INSTALL}")


def serve(host: str, port: int) -> None:
    require_sdk()
    import uvicorn

    from chaos.toolserver.app import make_app

    app = make_app(shared_token())
    is_v6 = ":" in host
    try:
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError, TypeError) as error:
        raise UsageError(f"Can't listen on {host}, port {port}: {error}") from None
    # Without it, each small message waits for the acknowledgement of the one before.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}"
    print(f"Tool server at http://{address}", flush=True)
    print(f"Start vLLM with --tool-server {address}, and give the soak the same.", flush=True)
    # A dropped session is an error to the SDK and to uvicorn, and would fill a disk in a long run.
    logging.disable(logging.ERROR)
    config = uvicorn.Config(
        app,
        # Longer than vLLM's client keeps a connection, so that it never reuses a closing one.
        timeout_keep_alive=600,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])
