from chaos.faults.context import FaultContext
from chaos.faults.probed import ProbeFault
from chaos.scenario import Duration


class BlockLoop(ProbeFault):
    name = "block-loop"
    summary = "Block an API server's event loop, as a slow synchronous call does."
    role = "api"
    excuses = ("stall",)
    lasts = Duration(2)

    async def strike(self, reach: FaultContext) -> str:
        line = reach.rng.choice(await self.connect(reach, "api"))
        await line.ask("block-loop", seconds=float(self.choice.lasts or self.lasts))
        return f"the event loop in pid {line.pid}"
