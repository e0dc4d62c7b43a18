"""The MCP side of one session."""

import math
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import Server

from chaos import __version__
from chaos.toolserver.active_faults import ActiveFaults
from chaos.toolserver.ledger import Ledger, ToolSession

# vLLM knows a tool server by its name, and takes only `python`, `browser` and `container`.
NAME = "python"
RESULT = "42"
FAILURE = "The tool failed on purpose."
_TOOL = types.Tool(
    name=NAME,
    description="Takes Python code and returns its output.",
    input_schema={
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    },
)


class Conversation:
    def __init__(self, session: ToolSession, ledger: Ledger, active_faults: ActiveFaults) -> None:
        # Cancelling it cuts the session's stream.
        self.scope = anyio.CancelScope()
        self.server: Server[Any] = Server(
            NAME,
            version=__version__,
            instructions="Use this tool to run Python code.",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self._session = session
        self._ledger = ledger
        self._active_faults = active_faults

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_TOOL])

    async def _call_tool(
        self, _: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # vLLM calls this unlisted tool before it closes a session that it has used.
        if params.name == "cleanup_session":
            return _result("Done.")
        code = (params.arguments or {}).get("code")
        if params.name != NAME or not isinstance(code, str):
            return _result("The only tool is python(code: str).", is_error=True)
        self._ledger.note_call(self._session, code)
        # The code is never run.
        return await self._misbehave() or _result(RESULT)

    async def _misbehave(self) -> types.CallToolResult | None:
        for standing in self._active_faults.standing():
            order = standing.order
            standing.struck += 1
            self._session.fault = order.fault
            if order.act == "drop":
                self.scope.cancel()
                await anyio.sleep_forever()
            elif order.act == "fail":
                # MCP has two ways to fail: a protocol error, and a result that is marked as one.
                if standing.struck % 2:
                    raise MCPError(types.INTERNAL_ERROR, FAILURE)
                return _result(FAILURE, is_error=True)
            else:
                await standing.hold(order.delay if order.act == "delay" else math.inf)
        return None


def _result(text: str, is_error: bool = False) -> types.CallToolResult:
    content = types.TextContent(type="text", text=text)
    return types.CallToolResult(content=[content], is_error=is_error)
