from typing import Annotated

from msgspec import Meta

from chaos.faults.context import FaultContext
from chaos.faults.probed import ExceptionName
from chaos.faults.steps import LethalStepFault


class RaiseInStep(LethalStepFault):
    name = "raise-in-step"
    summary = "Raise any named exception in the engine step."

    class Options(LethalStepFault.Options, frozen=True):
        exception: ExceptionName = "RuntimeError"
        message: Annotated[str, Meta(max_length=200, pattern=r"^[^\r\n]*\Z")] = ""

    async def strike(self, reach: FaultContext) -> str:
        return await self.raise_in_step(reach, [self.options.exception], self.options.message)
