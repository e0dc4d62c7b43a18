"""What the faults that act through the probe share."""

from contextlib import AsyncExitStack
from typing import Annotated, ClassVar

from msgspec import Meta

from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.scenario import FaultChoice
from chaos.target.probe import Line, Probe, ProbeError, Role

ExceptionName = Annotated[str, Meta(pattern=r"^\w+(\.\w+)*$", max_length=200)]
_PROCESSES: dict[Role, str] = {"api": "API server", "worker": "worker", "gpu-worker": "worker"}


class ProbeFault(ScheduledFault):
    """Healing closes its lines to the probe, and so does our death. Either undoes its orders."""

    role: ClassVar[Role]

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        self._lines = AsyncExitStack()

    def why_unavailable(self, reach: FaultContext) -> str | None:
        probe = reach.find(Probe)
        if probe is None:
            return "It needs the probe: launch the server without --no-probe, or pass --probe-dir."
        if probe.sockets(self.role):
            return None
        if self.role == "gpu-worker" and probe.sockets("worker"):
            return "It needs a GPU, and no worker of this server runs on one."
        return (
            f"It needs the probe, which no {_PROCESSES[self.role]} has loaded. The server must be "
            "vLLM on this host, started with the variables from `vllm-chaos probe-env`."
        )

    async def inject(self, reach: FaultContext) -> str:
        try:
            return await self.strike(reach)
        except ProbeError as error:
            raise MissedError(str(error)) from None

    async def strike(self, reach: FaultContext) -> str:
        raise NotImplementedError

    async def heal(self, reach: FaultContext) -> None:
        await self._lines.aclose()

    async def connect(self, reach: FaultContext, role: Role) -> list[Line]:
        probe = reach.find(Probe)
        lines = await probe.lines(role, self._lines) if probe else []
        if not lines and role == self.role:
            raise MissedError(f"The probe answers in no {_PROCESSES[role]}.")
        return lines
