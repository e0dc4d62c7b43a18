from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, ServerSample

NAN_LOGITS = FindingKind(
    "nan-logits",
    "error",
    "vLLM counted requests whose logits held NaN (under VLLM_COMPUTE_NANS_IN_LOGITS=1).",
    "Their users got arbitrary tokens with status 200.",
    "Look at the dtype, quantization, KV cache type and attention backend first.",
    replay="never",
)


class NanLogits(Check):
    name = "nan-logits"
    summary = "vllm:corrupted_requests_total does not rise, where the server has it."

    # The highest since the server started. Behind a balancer the count goes up and down.
    _counted: float | None = None
    _lifetime = 0

    def observe(self, event: Event) -> None:
        if not isinstance(event, ServerSample) or event.corrupted is None:
            return
        if self._counted is None:
            self._counted = event.corrupted  # What came before the run is not judged.
        elif self._lifetime != self.history.lifetime:
            self._counted = min(self._counted, event.corrupted)
        self._lifetime = self.history.lifetime
        if (more := round(event.corrupted - self._counted)) > 0:
            evidence = f"vllm:corrupted_requests_total rose to {event.corrupted:,.0f}."
            self.report_finding(NAN_LOGITS, count=more, evidence=[evidence])
            self._counted = event.corrupted
