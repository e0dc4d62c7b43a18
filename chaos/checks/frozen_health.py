from chaos.checks.base import Check, provoked_by
from chaos.durations import format_duration
from chaos.events import Event, HealthyWhileSilent


class FrozenHealth(Check):
    name = "frozen-health"
    summary = "/health notices when a fault has kept the server from any work for ten seconds."

    def observe(self, event: Event) -> None:
        if isinstance(event, HealthyWhileSilent):
            self.report(
                provoked_by("health:ok-while-frozen", event.fault),
                "warning",
                f"/health said 200 after {format_duration(event.silent_for)} without a token.",
                advice="A liveness probe on /health will not restart a server that hangs this way.",
            )
