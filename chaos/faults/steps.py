"""Faults that strike the engine step, in every worker of one engine."""

from typing import Annotated, Any, ClassVar

import anyio
from msgspec import Meta

from chaos.events import CausePlanted, Harm
from chaos.faults.base import DOWNTIME, MissedError
from chaos.faults.context import FaultContext
from chaos.faults.probed import ExceptionName, ProbeFault
from chaos.probe.terms import MARK
from chaos.scenario import Duration, FaultChoice
from chaos.target.address import option_values
from chaos.target.probe import Probe, ProbeError, ProbeLine, ProbeLostError, ProbeRole
from chaos.target.server import LaunchedServer
from chaos.util import clock

_STEP_LIMIT = 60.0
_BACKEND_OPTIONS = ("--distributed-executor-backend", "--data-parallel-backend", "-dpb")
_UNDER_RAY = (
    "The server's workers run under Ray, where a fault can't reach every worker of an engine. "
    "Start vLLM with --distributed-executor-backend mp."
)


class StepFault(ProbeFault):
    role: ClassVar[ProbeRole] = "worker"

    def why_unavailable(self, reach: FaultContext) -> str | None:
        """Striking only the workers on this host would be another fault than the one named."""
        probe, server = reach.find(Probe), reach.server
        command = server.command if isinstance(server, LaunchedServer) else []
        is_asked = any(option_values(command, option) == ["ray"] for option in _BACKEND_OPTIONS)
        if is_asked or (probe and probe.is_under_ray):
            return _UNDER_RAY
        return super().why_unavailable(reach)

    async def order_step(self, reach: FaultContext, order: str, **fields: Any) -> str:
        """Returns the workers that were hit, once a step has been."""
        engines: dict[int, list[ProbeLine]] = {}
        for line in await self.connect(reach, self.role):
            engines.setdefault(await line.ask("engine"), []).append(line)
        workers = engines[reach.rng.choice(sorted(engines))]
        for line in workers:
            await line.ask(order, **fields)
        async with anyio.create_task_group() as group:
            group.start_soon(self._provoke_steps, reach)
            has_landed = await self._await_landing(workers)
            group.cancel_scope.cancel()
        if not has_landed:
            raise MissedError(f"The engine took no step in {_STEP_LIMIT:g} s.")
        return f"the step in pid {', '.join(line.pid for line in workers)}"

    async def _provoke_steps(self, reach: FaultContext) -> None:
        """An idle engine takes none."""
        while True:
            await anyio.sleep(0.5)
            await reach.api.one_token(timeout=_STEP_LIMIT)

    async def _await_landing(self, workers: list[ProbeLine]) -> bool:
        with anyio.move_on_after(_STEP_LIMIT):
            try:
                while not any([await line.ask("landed") for line in workers]):
                    pass
            except ProbeError as error:
                # A worker can die of the order sooner than it can say so.
                return self.lethal and isinstance(error, ProbeLostError)
            return True
        return False


class LethalStepFault(StepFault):
    """As for any death, and the log must name the exception."""

    lethal = True
    excuses = DOWNTIME

    async def raise_in_step(self, reach: FaultContext, exceptions: list[str], message: str) -> str:
        """The first of the exceptions that the server has is raised."""
        reach.record(CausePlanted(clock.now(), self.name, MARK))
        return await self.order_step(reach, "raise", exceptions=exceptions, message=message)


class SlowStep(StepFault):
    name = "slow-step"
    summary = "Add a delay to every engine step, as a throttled GPU does."
    excuses = ("stall",)
    lasts = Duration(10)

    class Options(StepFault.Options, frozen=True):
        delay: Duration = Duration(0.2)

    async def inject_through_probe(self, reach: FaultContext) -> str:
        return await self.order_step(reach, "delay", seconds=float(self.options.delay))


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
            self.lethal, self.lasts, self.excuses = True, Duration(0), DOWNTIME

    async def inject_through_probe(self, reach: FaultContext) -> str:
        return await self.order_step(reach, "delay", seconds=None)


class RaiseInStep(LethalStepFault):
    name = "raise-in-step"
    summary = "Raise any named exception in the engine step."

    class Options(LethalStepFault.Options, frozen=True):
        exception: ExceptionName = "RuntimeError"
        message: Annotated[str, Meta(max_length=200, pattern=r"^[^\r\n]*\Z")] = ""

    async def inject_through_probe(self, reach: FaultContext) -> str:
        return await self.raise_in_step(reach, [self.options.exception], self.options.message)


class StepOutOfMemory(LethalStepFault):
    name = "step-out-of-memory"
    summary = "Raise CUDA's out-of-memory error in the engine step. Needs no GPU."

    async def inject_through_probe(self, reach: FaultContext) -> str:
        exceptions = ["torch.cuda.OutOfMemoryError", "RuntimeError"]
        return await self.raise_in_step(reach, exceptions, "CUDA out of memory")


class StepIllegalAccess(LethalStepFault):
    name = "step-illegal-access"
    summary = "Raise CUDA's illegal-memory-access error in the engine step. Needs no GPU."

    async def inject_through_probe(self, reach: FaultContext) -> str:
        message = "CUDA error: an illegal memory access was encountered"
        return await self.raise_in_step(reach, ["torch.AcceleratorError", "RuntimeError"], message)


class GpuIllegalAccess(LethalStepFault):
    name = "gpu-illegal-access"
    summary = "Make a kernel in the worker write to unmapped GPU memory. Needs a GPU."
    role = "gpu-worker"

    async def inject_through_probe(self, reach: FaultContext) -> str:
        reach.record(CausePlanted(clock.now(), self.name, "illegal memory access"))
        return await self.order_step(reach, "illegal-access")
