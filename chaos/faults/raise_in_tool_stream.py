from chaos.faults.context import FaultContext
from chaos.faults.raise_in_send import RaiseInSend
from chaos.faults.tool_faults import NO_TOOL_SERVER
from chaos.target.api import Reply, ServerApi
from chaos.toolserver.handle import ToolServer
from chaos.workloads.base import RESPONSES


class RaiseInToolStream(RaiseInSend):
    name = "raise-in-tool-stream"
    summary = "Raise an exception inside the send of a streamed Response that has a tool session."

    def why_unavailable(self, reach: FaultContext) -> str | None:
        if reach.find(ToolServer) is None:
            return NO_TOOL_SERVER
        return super().why_unavailable(reach)

    async def ask(self, api: ServerApi, marker: str, tokens: int) -> Reply:
        body = {
            "input": "Repeat this word 200 times: fig",
            "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}],
            "request_id": f"resp_{marker}",
            "max_output_tokens": tokens,
            "store": False,
            "stream": True,
        }
        return await api.post(RESPONSES, body, None, True, {"X-Request-Id": marker})
