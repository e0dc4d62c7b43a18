from chaos.events import CausePlanted
from chaos.faults.base import MissedError
from chaos.faults.context import FaultContext
from chaos.faults.probed import ProbeFault
from chaos.scenario import Duration, Share
from chaos.util import clock

_TORCH_START_LIMIT = 180.0


class GpuMemoryHog(ProbeFault):
    name = "gpu-memory-hog"
    summary = "Start a torch process that takes the free memory of a worker's GPU. Needs a GPU."
    role = "gpu-worker"
    lethal = True
    # vLLM claims most of its memory at the start, so it may never ask for more.
    survivable = True
    excuses = ("error", "cut", "unreachable")
    lasts = Duration(30)

    class Options(ProbeFault.Options, frozen=True):
        of_free: Share = 1.0

    async def strike(self, reach: FaultContext) -> str:
        line = reach.rng.choice(await self.connect(reach, self.role))
        reach.record(CausePlanted(clock.now(), self.name))
        share = self.options.of_free
        taken = await line.ask("take-memory", patience=_TORCH_START_LIMIT, share=share)
        if not taken:
            raise MissedError("The GPU had no free memory to take.")
        return f"{taken >> 20:,} MiB of the GPU of pid {line.pid}"
