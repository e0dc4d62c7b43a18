from chaos.events import CausePlanted
from chaos.faults.context import FaultContext
from chaos.faults.probed import ProbeFault
from chaos.util import clock


class CancelOutputHandler(ProbeFault):
    name = "cancel-output-handler"
    summary = "Cancel the task that hands the engine's output to every request."
    role = "api"
    lethal = True
    excuses = ("error", "cut", "unreachable")

    async def strike(self, reach: FaultContext) -> str:
        line = reach.rng.choice(await self.connect(reach, "api"))
        reach.record(CausePlanted(clock.now(), self.name))
        await line.ask("cancel-output-handler")
        return f"the output handler in pid {line.pid}"
