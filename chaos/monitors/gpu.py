"""Reads GPU memory: from NVML, or else from the probe in each worker."""

from collections.abc import Collection
from contextlib import AsyncExitStack

from anyio import to_thread

from chaos.events import GpuGap
from chaos.target.nvml import Gpus, GpuShare
from chaos.target.probe import Probe, ProbeError

_PATIENCE = 5.0


class GpuReader:
    """For one lifetime of the server. The sources differ, so it keeps to the first that works."""

    def __init__(self, gpus: Gpus | GpuGap, probe: Probe | None) -> None:
        self._gpus, self._probe = gpus, probe

    async def read(self, pids: Collection[int]) -> dict[int, GpuShare] | GpuGap:
        gpus = self._gpus
        # In a thread, since NVML can block on a GPU in trouble.
        found = (
            await to_thread.run_sync(gpus.shares, pids, abandon_on_cancel=True)
            if isinstance(gpus, Gpus)
            else gpus
        )
        if isinstance(found, dict):
            self._probe = None
        elif self._probe and (shares := await _ask_workers(self._probe, pids)):
            self._gpus = found
            return shares
        return found


async def _ask_workers(probe: Probe, pids: Collection[int]) -> dict[int, GpuShare]:
    """All of them or none, since a partial sum would look like a fall."""
    async with AsyncExitStack() as stack:
        try:
            return {
                int(line.pid): GpuShare(await line.ask("gpu-memory", patience=_PATIENCE))
                for line in await probe.lines("gpu-worker", stack)
                if int(line.pid) in pids
            }
        except ProbeError:
            return {}
