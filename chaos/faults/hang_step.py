from chaos.events import Harm
from chaos.faults.context import FaultContext
from chaos.faults.steps import StepFault
from chaos.scenario import Duration, FaultChoice


class HangStep(StepFault):
    name = "hang-step"
    summary = "Hang the engine step for a while or for good, as a stuck kernel or collective does."
    excuses: tuple[Harm, ...] = ("stall",)
    lasts = Duration(15)

    class Options(StepFault.Options, frozen=True):
        permanent: bool = False

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        if self.options.permanent:
            self.lethal, self.lasts, self.excuses = (
                True,
                Duration(0),
                ("error", "cut", "unreachable"),
            )

    async def strike(self, reach: FaultContext) -> str:
        return await self.order_step(reach, "delay", seconds=None)
