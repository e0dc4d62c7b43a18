from chaos.checks.base import Check
from chaos.events import Event, ResourceSample


class GpuMemory(Check):
    name = "gpu-memory"
    summary = "GPU memory can be read, so that the check of leaks covers it."

    _was_sampled = _was_read = False

    def observe(self, event: Event) -> None:
        if isinstance(event, ResourceSample):
            self._was_sampled = True
            self._was_read |= any(usage.gpu_memory for usage in event.used.values())

    def why_skipped(self) -> str | None:
        started, load = self.history.started, self.history.load
        is_simulated = (started and started.simulator) or (load and load.simulator)
        if self._was_read or is_simulated or not self._was_sampled:
            return None
        return (
            "A leak of GPU memory would not show. Reading it needs the extra `gpu`, the server's "
            "processes (launch it, or pass --pid), the host's process ids, and a GPU without MIG."
        )
