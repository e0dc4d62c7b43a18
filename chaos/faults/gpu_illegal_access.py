from chaos.events import CausePlanted
from chaos.faults.context import FaultContext
from chaos.faults.steps import LethalStepFault
from chaos.util import clock


class GpuIllegalAccess(LethalStepFault):
    name = "gpu-illegal-access"
    summary = "Make a kernel in the worker write to unmapped GPU memory. Needs a GPU."
    role = "gpu-worker"

    async def strike(self, reach: FaultContext) -> str:
        reach.record(CausePlanted(clock.now(), self.name, "illegal memory access"))
        return await self.order_step(reach, "illegal-access")
