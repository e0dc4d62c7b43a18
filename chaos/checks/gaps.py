from chaos import events
from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import SAME_START

RESTARTED_IN_GAP = FindingKind(
    "restarted-in-gap",
    "warning",
    "The server was restarted while the tester was away. It may have died.",
    "Nobody watched it between the stop of the run and --resume, so the cause is unknown.",
    "Read the server's log for that time, for example with `vllm-chaos triage`.",
    replay="never",
)


class RestartsInGaps(Check):
    name = "gaps"
    summary = "An attached server is the same process after a resumed run's gap as before it."

    _started: float | None = None
    _is_after_gap = False

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.RunResumed):
            self._is_after_gap = not self.history.started.server_command
        elif isinstance(event, events.OutageSignal):
            self._started = None
        elif isinstance(event, events.ServerSample) and event.started:
            before, self._started = self._started, event.started
            if self._is_after_gap and before and abs(event.started - before) > SAME_START:
                self.report_finding(RESTARTED_IN_GAP)
            self._is_after_gap = False
