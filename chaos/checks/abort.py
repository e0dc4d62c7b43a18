from functools import partial

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import ActionFailed, Event, QuietPoint
from chaos.state.history import History
from chaos.util.durations import format_duration

_DROPPED = {"stream": "A dropped stream", "plain": "A dropped non-streamed request"}

_abort = partial(FindingKind, needs=("metrics",), baseline_softens=True)
KV_NOT_FREED = _abort(
    "abort:kv-not-freed",
    "error",
    "The server kept KV cache in use with no request open.",
    "Blocks leak, so the server holds fewer requests over time, and in the end none.",
    "Replay the bundle to find the request that leaks. Dropped requests are the usual cause.",
    replay="idle",
)
NOT_IDLE = _abort(
    "abort:not-idle",
    "error",
    "The server still held requests after every client had left.",
    "Requests are stuck in the scheduler, where they take the place of real ones.",
    "Replay the bundle to find the request that stays. Dropped requests are the usual cause.",
    replay="idle",
)
QUEUE_STAYS_FULL = _abort(
    "abort:queue-stays-full",
    "error",
    "The server said that its queue was full while it ran no request.",
    "Requests that have ended keep their place, so it turns users away until it is restarted.",
    "See which requests failed before the first refusal. One that fails on its way in is the usual "
    "cause.",
    # It takes as many requests as the queue has places, which a bundle seldom holds.
    replay="never",
)
NOT_ABORTED = _abort(
    "abort:not-aborted",
    "error",
    "The server went on generating for a client that had disconnected.",
    "Each abandoned request uses the GPU and KV cache until it reaches max_tokens.",
    "Remove any custom middleware and try again, since it can hide a disconnect from vLLM.",
    replay="drop",
)
GATEWAY_HIDES_DROP = _abort(
    "abort:gateway-swallows-disconnects",
    "error",
    "The gateway does not pass a client's disconnect on to the server.",
    "vLLM aborts properly, but never learns of it, so abandoned requests run to max_tokens.",
    "Have the gateway close its upstream connection when the client closes its own.",
    replay="drop",
)


class Abort(Check):
    name = "abort"
    summary = "At quiet points the server goes idle, and lets go of a request that is dropped."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._states: set[str] = set()
        # Since the server was last idle.
        self._failed_abort = ""

    def observe(self, event: Event) -> None:
        if isinstance(event, ActionFailed) and event.route == "/abort_requests":
            self._failed_abort = f"\nBefore that: {event.evidence}"
        if not isinstance(event, QuietPoint):
            return
        self._states.add(event.state)
        if event.state in ("idle", "shared"):
            self._failed_abort = ""
            return
        waited = format_duration(event.waited)
        if event.state == "kv-held":
            kind = KV_NOT_FREED
            summary = f"KV cache was still in use {waited} after the last request."
        elif event.state == "queue-full":
            kind = QUEUE_STAYS_FULL
            summary = f"An idle server said for {waited} that its queue was full."
        elif event.drop is None:
            kind = NOT_IDLE
            summary = f"The server still held requests {waited} after the last one had left."
        elif event.aborts_directly:
            kind = GATEWAY_HIDES_DROP
            summary = (
                f"{_DROPPED[event.drop]} was aborted when sent to --direct-url, but not through "
                "the gateway at --url."
            )
        else:
            kind = NOT_ABORTED
            summary = f"{_DROPPED[event.drop]} went on for {waited} and {event.tokens:.0f} tokens."
        detail = [event.drop] if event.drop and kind.replay == "drop" else []
        evidence = [_figures(event) + self._failed_abort]
        self.report_finding(
            kind, summary, detail=detail, evidence=evidence, advice=self._advice(event)
        )

    def why_skipped(self) -> str | None:
        if (
            self.history.load
            and "metrics" not in self.history.sources.ever_seen
            and not self._states
        ):
            return "It needs vLLM's /metrics. If a gateway hides them, pass --direct-url."
        if self._states == {"shared"}:
            return "The server has other users, so it never goes idle."
        return None

    def _advice(self, event: QuietPoint) -> str | None:
        started = self.history.started
        if event.drop and not (started.server_command or started.direct_url):
            return "If a gateway is in between, --direct-url tells whether it is to blame."
        return None


def _figures(event: QuietPoint) -> str:
    sample = event.sample
    if sample is None:
        return ""
    gauges = {"running": sample.running, "waiting": sample.waiting, "KV usage": sample.kv_usage}
    known = "".join(f"{name} {value}, " for name, value in gauges.items() if value is not None)
    return f"{known}{event.tokens:.0f} tokens generated in {event.waited:.1f} s"
