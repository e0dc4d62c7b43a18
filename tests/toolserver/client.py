"""Uses the tool server as vLLM does."""

from contextlib import asynccontextmanager

import anyio
import pytest

mcp = pytest.importorskip("mcp")
sse = pytest.importorskip("mcp.client.sse")


@asynccontextmanager
async def session_with(tools, request_id=None):
    headers = {"x-session-id": request_id} if request_id else {}
    with anyio.fail_after(120):
        async with (
            sse.sse_client(f"{tools.url}/sse", headers) as streams,
            mcp.ClientSession(*streams) as session,
        ):
            assert (await session.initialize()).server_info.name == "python"
            yield session


async def call(session, code="1"):
    """The result's text, or how the call failed."""
    try:
        result = await session.call_tool("python", {"code": code})
    except mcp.MCPError as error:
        return f"raised: {error}"
    return f"{'error: ' if result.is_error else ''}{result.content[0].text}"


async def ledger_shows(tools, condition, **query):
    with anyio.fail_after(30):
        while not condition(await tools.read(**query)):  # noqa: ASYNC110
            await anyio.sleep(0.02)
    return True
