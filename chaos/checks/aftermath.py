from chaos.checks.base import Check, provoked_by
from chaos.checks.outages import Outage
from chaos.checks.settler import LEFT_HANGING, LEFT_HANGING_SUMMARY


class Aftermath(Check):
    name = "aftermath"
    summary = "A lost server tells its clients, /health and its supervisor, and leaves no orphan."

    def observe_outage(self, outage: Outage) -> None:
        state, fault = outage.aftermath, outage.fault
        if state is None or outage.kind == "unreachable":
            return
        # An unplanned hang is already a finding, and these would only restate it.
        if outage.kind != "hang" or outage.injected_by:
            if state.clients_waiting:
                signature = provoked_by(LEFT_HANGING, fault)
                self.report(signature, "error", LEFT_HANGING_SUMMARY, count=state.clients_waiting)
            if state.health_says_ok:
                summary = "/health said 200 though the server could not produce a token."
                self.report(provoked_by("aftermath:health-lies", fault), "error", summary)
        if outage.kind == "death" and state.exit_status == 0:
            self.report(
                provoked_by("aftermath:exit-status-0", fault),
                "warning",
                "The server exited with status 0 after its engine died.",
                advice="A supervisor that restarts only on failure will leave it down.",
            )
        if state.orphans:
            self.report(
                provoked_by("aftermath:orphans", fault),
                "warning",
                "Processes of the server outlived it.",
                evidence=state.orphans,
                advice="An orphaned engine keeps its GPU memory, so a restart may not fit.",
            )
