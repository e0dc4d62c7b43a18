from chaos.checks.base import Check, provoked_by
from chaos.checks.history import History
from chaos.events import Event, RecoveryFailed, ServerUp

ATTEMPTS = 3


class Recovery(Check):
    name = "recovery"
    summary = "A lost server produces a token again within the start-up timeout."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._reasons: list[str] = []

    def observe(self, event: Event) -> None:
        if isinstance(event, ServerUp):
            self._reasons = []
        if not isinstance(event, RecoveryFailed):
            return
        self._reasons.append(event.reason)
        fault = self.history.outage.fault if self.history.outage else None
        if event.died_serving:
            signature = provoked_by("engine_death:after-restart", fault)
            self.report(signature, "error", event.reason, check="engine-death")
        elif len(self._reasons) < ATTEMPTS:
            signature = provoked_by("recovery:attempt-failed", fault)
            self.report(signature, "warning", f"A recovery failed: {event.reason}")
        if len(self._reasons) >= ATTEMPTS:
            summary = f"The server did not come back in {ATTEMPTS} attempts: {event.reason}"
            signature = provoked_by("recovery:gave-up", fault)
            self.report(signature, "error", summary, evidence=self._reasons)
