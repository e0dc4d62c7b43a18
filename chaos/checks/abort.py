from chaos.checks.base import Check
from chaos.checks.history import History
from chaos.durations import format_duration
from chaos.events import Event, QuietPoint

_DROPPED = {"stream": "A dropped stream", "plain": "A dropped non-streamed request"}


class Abort(Check):
    name = "abort"
    summary = "At quiet points the server goes idle, and lets go of a request that is dropped."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._states: set[str] = set()

    def observe(self, event: Event) -> None:
        if not isinstance(event, QuietPoint):
            return
        self._states.add(event.state)
        if event.state in ("idle", "shared"):
            return
        waited = format_duration(event.waited)
        if event.state == "kv-held":
            signature = "abort:kv-not-freed"
            summary = f"KV cache was still in use {waited} after the last request."
        elif event.drop is None:
            signature = "abort:not-idle"
            summary = f"The server still held requests {waited} after the last one had left."
        elif event.aborts_directly:
            signature = f"abort:gateway-swallows-disconnects:{event.drop}"
            summary = (
                f"{_DROPPED[event.drop]} was aborted when sent to --direct-url, but not through "
                "the gateway at --url."
            )
        else:
            signature = f"abort:not-aborted:{event.drop}"
            summary = f"{_DROPPED[event.drop]} went on for {waited} and {event.tokens:.0f} tokens."
        self.report(
            signature, "error", summary, evidence=[_figures(event)], advice=self._advice(event)
        )

    def why_skipped(self) -> str | None:
        if self.history.load and "metrics" not in self.history.ever_seen and not self._states:
            return "It needs vLLM's /metrics. If a gateway hides them, pass --direct-url."
        if self._states == {"shared"}:
            return "The server has other users, so it never goes idle."
        return None

    def _advice(self, event: QuietPoint) -> str | None:
        started = self.history.started
        if event.drop and started and not (started.server_command or started.direct_url):
            return "If a gateway is in between, --direct-url tells whether it is to blame."
        return None


def _figures(event: QuietPoint) -> str:
    sample = event.sample
    if sample is None:
        return ""
    gauges = {"running": sample.running, "waiting": sample.waiting, "KV usage": sample.kv_usage}
    known = "".join(f"{name} {value}, " for name, value in gauges.items() if value is not None)
    return f"{known}{event.tokens:.0f} tokens generated in {event.waited:.1f} s"
