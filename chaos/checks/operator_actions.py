from chaos.checks.base import Check
from chaos.core.findings import KINDS, FindingKind
from chaos.events import ActionFailed, Event

_REPORT = "Report it to vLLM with the evidence."

CALL_FAILED = FindingKind(
    "operator:call-failed",
    "error",
    "An operator's call got a server error, or no answer.",
    "A tool that updates weights or frees the GPU fails, and can't tell the server's state.",
    "Look for its traceback in the server's log. If it was only slow, raise the fault's `timeout`.",
)
WRONG_STATE = FindingKind(
    "operator:wrong-state",
    "error",
    "The server accepted an operator's call, but does not report the state that it asked for.",
    "A tool that waits for that state waits for ever, or goes on too early.",
    _REPORT,
)
RUNS_WHILE_PAUSED = FindingKind(
    "operator:runs-while-paused",
    "error",
    "The server generated tokens after it had confirmed a pause.",
    "Answers made while the weights change come from a mixture of two models.",
    "Drain the server at a gateway before you update its weights.",
)
RUNS_WHILE_ASLEEP = FindingKind(
    "operator:runs-while-asleep",
    "error",
    "The server ran the model while it was asleep.",
    "Its weights and KV cache are then not on the GPU, so it can crash or answer with garbage.",
    "End a sleep with /wake_up alone, and never with /resume.",
)
NOT_QUEUED = FindingKind(
    "operator:not-queued",
    "error",
    "A pause that must keep new requests refused one.",
    "Users get errors during an update that should only have delayed them.",
    _REPORT,
)
NOT_ABORTED = FindingKind(
    "operator:not-aborted",
    "error",
    "Streams outlived a call that must abort every request.",
    "The operator takes the server for empty while it still holds requests.",
    "With several API servers, use /pause and /resume, which act in the engine.",
)
CACHE_NOT_RESET = FindingKind(
    "operator:cache-not-reset",
    "error",
    "The prefix cache still had a prompt after a reset that reported success.",
    "After a weight update, answers build on what the old weights computed.",
    "Pass reset_running_requests=true, or pause the server first.",
)
ADAPTER_STILL_SERVED = FindingKind(
    "operator:adapter-still-served",
    "error",
    "An adapter that was unloaded is still listed or served.",
    "Users go on reaching an adapter that was withdrawn.",
    _REPORT,
)
ADAPTER_NOT_SERVED = FindingKind(
    "operator:adapter-not-served",
    "error",
    "The server accepted an adapter, but does not serve it.",
    "Users of a newly loaded adapter get errors.",
    _REPORT,
)
# A frozen or slowed server would show these too.
_TIMED = (CALL_FAILED.name, NOT_ABORTED.name)


class OperatorActions(Check):
    name = "operator"
    summary = (
        "Pausing, sleeping, aborting, resetting caches and changing adapters do what they say."
    )

    def observe(self, event: Event) -> None:
        if isinstance(event, ActionFailed) and not self._is_explained(event):
            kind = KINDS[event.kind]
            self.report_finding(
                kind,
                f"{kind.title} {event.evidence}",
                detail=event.route.rpartition("/")[2],
                during=event.fault,
                evidence=[event.evidence],
            )

    def _is_explained(self, event: ActionFailed) -> bool:
        history = self.history
        if event.kind == RUNS_WHILE_ASLEEP.name:
            return False  # The server said so itself, and may then die of it.
        if any((outage.ended or event.at) >= event.since for outage in history.outages):
            return True
        others = (
            window.fired
            for window in history.faults.windows
            if window.fired.fault != event.fault and (window.ended or event.at) >= event.since
        )
        # Another pause holds up requests, but not an operator's calls.
        return any(
            fault.lethal
            or (event.kind in _TIMED and "stall" in fault.excuses and "paused" not in fault.excuses)
            for fault in others
        )
