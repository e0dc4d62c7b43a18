from chaos.faults.context import FaultContext
from chaos.faults.tool_faults import ToolFault
from chaos.scenario import Duration
from chaos.toolserver.handle import LaunchedToolServer


class KillToolServer(ToolFault):
    name = "kill-tool-server"
    summary = "SIGKILL the tool server in the middle of a call, then start it again."
    # Holding a call first makes sure that there is one to lose.
    act = "stall"
    effect = "was held"
    lasts = Duration(2)
    _has_killed = False

    def why_unavailable(self, reach: FaultContext) -> str | None:
        if reach.find(LaunchedToolServer) is None:
            return (
                "It needs a tool server that the soak starts: choose the mcp workload, and launch "
                "`vllm serve` without --tool-server."
            )
        return None

    async def inject(self, reach: FaultContext) -> str:
        await super().inject(reach)
        self._tools(reach).kill()
        self._has_killed = True
        return "SIGKILL to the tool server, in the middle of a call."

    async def heal(self, reach: FaultContext) -> None:
        await (self._tools(reach).start() if self._has_killed else super().heal(reach))

    def _tools(self, reach: FaultContext) -> LaunchedToolServer:
        tools = reach.find(LaunchedToolServer)
        assert tools is not None
        return tools
