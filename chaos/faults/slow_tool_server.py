from chaos.faults.tool_faults import ToolFault
from chaos.scenario import Duration
from chaos.toolserver.messages import LONGEST_ORDER


class SlowToolServer(ToolFault):
    name = "slow-tool-server"
    summary = "Answer every tool call late."
    act = "delay"
    effect = "was delayed"
    # A late answer is still an answer, so no error is excused.
    excuses = ("stall",)
    lasts = Duration(10)

    class Options(ToolFault.Options, frozen=True):
        delay: Duration = Duration(2)

    def delay(self) -> float:
        return min(LONGEST_ORDER, float(self.options.delay))
