"""`vllm-chaos tool-server`."""

from typing import Annotated

import typer

from chaos.toolserver.serve import serve


def tool_server(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8001,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
) -> None:
    """Serve an MCP tool for vLLM's --tool-server. It never runs the code that it gets.

    For the mcp workload on a server that you start yourself. A launched one needs none.
    """
    serve(host, port)
