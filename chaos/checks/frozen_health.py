from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, HealthyWhileSilent
from chaos.util.durations import format_duration

OK_WHILE_FROZEN = FindingKind(
    "health:ok-while-frozen",
    "warning",
    "/health said 200 while a fault kept the server from any work.",
    "A liveness probe on /health will not restart a server that hangs this way.",
    "Make the liveness probe ask for one token, in place of /health.",
)


class FrozenHealth(Check):
    name = "frozen-health"
    summary = "/health notices when a fault has kept the server from any work for ten seconds."

    def observe(self, event: Event) -> None:
        if isinstance(event, HealthyWhileSilent):
            summary = f"/health said 200 after {format_duration(event.silent_for)} without a token."
            self.report_finding(OK_WHILE_FROZEN, summary, fault=event.fault)
