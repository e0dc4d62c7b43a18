"""Faults that strike the engine step, in every worker of one engine."""

from typing import Any, ClassVar

import anyio

from chaos.events import CausePlanted
from chaos.faults.base import MissedError
from chaos.faults.context import FaultContext
from chaos.faults.probed import ProbeFault
from chaos.probe.terms import MARK
from chaos.target.probe import Line, ProbeError, ProbeLostError, Role
from chaos.util import clock

_STEP_LIMIT = 60.0


class StepFault(ProbeFault):
    role: ClassVar[Role] = "worker"

    async def order_step(self, reach: FaultContext, order: str, **fields: Any) -> str:
        """Returns the workers that were hit, once a step has been."""
        engines: dict[int, list[Line]] = {}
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

    async def _await_landing(self, workers: list[Line]) -> bool:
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
    excuses = ("error", "cut", "unreachable")

    async def raise_in_step(self, reach: FaultContext, exceptions: list[str], message: str) -> str:
        """The first of the exceptions that the server has is raised."""
        reach.record(CausePlanted(clock.now(), self.name, MARK))
        return await self.order_step(reach, "raise", exceptions=exceptions, message=message)
