from chaos.checks.base import Check
from chaos.events import Event, GpuGap, ResourceSample

_OR_THE_PROBE = "Load the probe, which reads it from inside."
_GAPS: dict[GpuGap, str] = {
    "no-package": "NVML's Python package is missing. Install vllm-chaos with the extra `gpu`.",
    "no-driver": "NVML found no NVIDIA driver. In a container, give the tester the GPUs too.",
    "mig": f"The GPU is partitioned with MIG. {_OR_THE_PROBE}",
    "other-pids": "NVML lists none of the server's processes. In a container it may give the "
    f"host's process ids. {_OR_THE_PROBE}",
    "refused": f"NVML gave an error or no figure for the server's processes. {_OR_THE_PROBE}",
}
_OUT_OF_REACH = "The server's processes are out of reach. Launch it, or pass --pid."


class GpuMemory(Check):
    name = "gpu-memory"
    summary = "GPU memory can be read, so that the check of leaks covers it."

    _samples = _readings = 0
    _gap: GpuGap | None = None

    def observe(self, event: Event) -> None:
        if isinstance(event, ResourceSample):
            self._samples += 1
            self._readings += any(usage.gpu_memory for usage in event.used.values())
            self._gap = event.gpu_gap or self._gap

    def why_skipped(self) -> str | None:
        started, load = self.history.started, self.history.load
        is_simulated = started.simulator or (load and load.simulator)
        is_moot = load is None or is_simulated or self.history.replicas
        # Readings that stop early leave most of the run unwatched.
        if is_moot or 2 * self._readings > self._samples:
            return None
        why = _GAPS[self._gap] if self._gap else _OUT_OF_REACH
        # An older run's samples do not say why.
        is_unexplained = not self._gap and self.history.sources.sees("process")
        return "A leak of GPU memory would not show." + f" {why}" * (not is_unexplained)
