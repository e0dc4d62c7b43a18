from chaos.faults.context import FaultContext
from chaos.faults.steps import StepFault
from chaos.scenario import Duration


class SlowStep(StepFault):
    name = "slow-step"
    summary = "Add a delay to every engine step, as a throttled GPU does."
    excuses = ("stall",)
    lasts = Duration(10)

    class Options(StepFault.Options, frozen=True):
        delay: Duration = Duration(0.2)

    async def strike(self, reach: FaultContext) -> str:
        return await self.order_step(reach, "delay", seconds=float(self.options.delay))
