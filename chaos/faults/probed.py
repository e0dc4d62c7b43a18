"""Faults that act through the probe. Those of the engine step and of one request build on it."""

from contextlib import AsyncExitStack
from typing import Annotated, ClassVar

from msgspec import Meta

from chaos.events import CausePlanted
from chaos.faults.base import DOWNTIME, MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.scenario import Duration, FaultChoice, Share
from chaos.target.probe import Probe, ProbeError, ProbeLine, ProbeRole
from chaos.util import clock

ExceptionName = Annotated[str, Meta(pattern=r"^\w+(\.\w+)*$", max_length=200)]
_PROCESSES: dict[ProbeRole, str] = {"api": "API server", "worker": "worker", "gpu-worker": "worker"}
_TORCH_START_LIMIT = 180.0


class ProbeFault(ScheduledFault):
    """Healing closes its lines to the probe, and so does our death. Either undoes its orders."""

    role: ClassVar[ProbeRole]

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        self._lines = AsyncExitStack()

    def why_unavailable(self, reach: FaultContext) -> str | None:
        probe = reach.find(Probe)
        if probe is None:
            return "It needs the probe: launch the server without --no-probe, or pass --probe-dir."
        if probe.sockets(self.role):
            return None
        if self.role == "api" and reach.server.tree and reach.server.tree.has_rust_frontend:
            return "It acts inside the Python API server, and this server has the Rust frontend."
        if self.role == "gpu-worker" and probe.sockets("worker"):
            return "It needs a GPU, and no worker of this server runs on one."
        return (
            f"It needs the probe, which no {_PROCESSES[self.role]} has loaded. The server must be "
            "vLLM on this host, started with the variables from `vllm-chaos probe-env`."
        ) + " Workers under Ray are out of reach." * (self.role != "api")

    async def inject(self, reach: FaultContext) -> str:
        try:
            return await self.inject_through_probe(reach)
        except ProbeError as error:
            raise MissedError(str(error)) from None

    async def inject_through_probe(self, reach: FaultContext) -> str:
        raise NotImplementedError

    async def heal(self, reach: FaultContext) -> None:
        await self._lines.aclose()

    async def connect(self, reach: FaultContext, role: ProbeRole) -> list[ProbeLine]:
        probe = reach.find(Probe)
        lines = await probe.lines(role, self._lines) if probe else []
        if not lines and role == self.role:
            raise MissedError(f"The probe answers in no {_PROCESSES[role]}.")
        return lines


class BlockLoop(ProbeFault):
    name = "block-loop"
    summary = "Block an API server's event loop, as a slow synchronous call does."
    role = "api"
    excuses = ("stall",)
    lasts = Duration(2)

    async def inject_through_probe(self, reach: FaultContext) -> str:
        line = reach.rng.choice(await self.connect(reach, "api"))
        await line.ask("block-loop", seconds=float(self.choice.lasts or self.lasts))
        return f"the event loop in pid {line.pid}"


class CancelOutputHandler(ProbeFault):
    name = "cancel-output-handler"
    summary = "Cancel the task that hands the engine's output to every request."
    role = "api"
    lethal = True
    excuses = DOWNTIME

    async def inject_through_probe(self, reach: FaultContext) -> str:
        line = reach.rng.choice(await self.connect(reach, "api"))
        reach.record(CausePlanted(clock.now(), self.name))
        await line.ask("cancel-output-handler")
        return f"the output handler in pid {line.pid}"


class GpuMemoryHog(ProbeFault):
    name = "gpu-memory-hog"
    summary = "Start a torch process that takes the free memory of a worker's GPU. Needs a GPU."
    role = "gpu-worker"
    lethal = True
    # vLLM claims most of its memory at the start, so it may never ask for more.
    survivable = True
    excuses = DOWNTIME
    lasts = Duration(30)

    class Options(ProbeFault.Options, frozen=True):
        of_free: Share = 1.0

    async def inject_through_probe(self, reach: FaultContext) -> str:
        line = reach.rng.choice(await self.connect(reach, self.role))
        reach.record(CausePlanted(clock.now(), self.name))
        share = self.options.of_free
        taken = await line.ask("take-memory", patience=_TORCH_START_LIMIT, share=share)
        if not taken:
            raise MissedError("The GPU had no free memory to take.")
        return f"{taken >> 20:,} MiB of the GPU of pid {line.pid}"
