from chaos.faults.tool_faults import ToolFault
from chaos.scenario import Duration


class DropToolSession(ToolFault):
    name = "drop-tool-session"
    summary = "Cut an MCP session's stream in the middle of a call."
    act = "drop"
    effect = "lost its session"
    lasts = Duration(2)
