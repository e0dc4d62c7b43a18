from chaos.faults.context import FaultContext
from chaos.faults.steps import LethalStepFault


class StepOutOfMemory(LethalStepFault):
    name = "step-out-of-memory"
    summary = "Raise CUDA's out-of-memory error in the engine step. Needs no GPU."

    async def strike(self, reach: FaultContext) -> str:
        exceptions = ["torch.cuda.OutOfMemoryError", "RuntimeError"]
        return await self.raise_in_step(reach, exceptions, "CUDA out of memory")
