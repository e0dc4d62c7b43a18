from chaos.faults.context import FaultContext
from chaos.faults.steps import LethalStepFault


class StepIllegalAccess(LethalStepFault):
    name = "step-illegal-access"
    summary = "Raise CUDA's illegal-memory-access error in the engine step. Needs no GPU."

    async def strike(self, reach: FaultContext) -> str:
        message = "CUDA error: an illegal memory access was encountered"
        return await self.raise_in_step(reach, ["torch.AcceleratorError", "RuntimeError"], message)
