from chaos.faults.tool_faults import ToolFault
from chaos.scenario import Duration


class StallToolServer(ToolFault):
    name = "stall-tool-server"
    summary = "Answer no tool call until the fault is over."
    act = "stall"
    effect = "was held"
    excuses = ("error", "cut", "stall")
    lasts = Duration(10)
