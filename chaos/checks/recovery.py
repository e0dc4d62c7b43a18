from chaos.checks.base import Check
from chaos.checks.deaths import DEATH_AFTER_RESTART
from chaos.core.findings import FindingKind
from chaos.events import Event, RecoveryFailed, ServerUp
from chaos.state.history import History

ATTEMPTS = 3

ATTEMPT_FAILED = FindingKind(
    "recovery:attempt-failed",
    "warning",
    "An attempt to bring the server back gave no token.",
    "An outage lasts longer than one restart.",
    "Read that start in the server's log. If it was only slow, raise --startup-timeout.",
    replay="never",
)
GAVE_UP = FindingKind(
    "recovery:gave-up",
    "error",
    "The server did not come back after it was lost.",
    "One crash takes it down until a person steps in. The run ended there.",
    "Read the end of the server's log. An attached server needs a supervisor that restarts it.",
    replay="never",
)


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
        outage = self.history.outage
        if outage and outage.cause and outage.cause.is_emulator_limit:
            return  # A restart meets the same limit, which is already a doubt.
        fault, during = (outage.injected_fault, outage.fault) if outage else (None, None)
        if event.died_serving:
            self.report_finding(DEATH_AFTER_RESTART, event.reason, during=during)
        elif len(self._reasons) < ATTEMPTS:
            summary = f"A recovery failed: {event.reason}"
            self.report_finding(ATTEMPT_FAILED, summary, fault=fault, during=during)
        if len(self._reasons) >= ATTEMPTS:
            summary = f"The server did not come back in {ATTEMPTS} attempts: {event.reason}"
            self.report_finding(
                GAVE_UP, summary, fault=fault, during=during, evidence=self._reasons
            )
