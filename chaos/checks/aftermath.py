from functools import partial

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Outage
from chaos.state.request_kinds import LEFT_HANGING

HEALTH_LIES = FindingKind(
    "aftermath:health-lies",
    "error",
    "/health said 200 though the server could not produce a token.",
    "A load balancer keeps sending users to the dead server, and nothing restarts it.",
    "Make the liveness probe ask for one token, in place of /health.",
    replay="outage",
    baseline_softens=True,
)
EXIT_STATUS_0 = FindingKind(
    "aftermath:exit-status-0",
    "warning",
    "The server exited with status 0 after its engine died.",
    "A supervisor that restarts only on failure will leave it down.",
    "Have the supervisor restart it whatever the status, as Restart=always does in systemd.",
    needs=("process",),
    replay="outage",
)
ORPHANS = FindingKind(
    "aftermath:orphans",
    "warning",
    "Processes of the server outlived it.",
    "An orphaned engine keeps its GPU memory, so a restart may not fit.",
    "Have the supervisor kill the whole process group or container before a restart.",
    needs=("process",),
    replay="outage",
)


class AftermathCheck(Check):
    name = "aftermath"
    summary = "A lost server tells its clients, /health and its supervisor, and leaves no orphan."

    def observe_outage(self, outage: Outage) -> None:
        state = outage.aftermath
        if state is None or outage.kind == "unreachable":
            return
        report = partial(self.report_finding, fault=outage.injected_fault, during=outage.during)
        # An unplanned hang is already a finding, and these would only restate it.
        if outage.kind != "hang" or outage.injected_by:
            if state.clients_waiting:
                report(LEFT_HANGING, count=state.clients_waiting)
            if state.health_says_ok:
                report(HEALTH_LIES)
        if outage.kind == "death" and state.exit_status == 0:
            report(EXIT_STATUS_0)
        if state.orphans:
            report(ORPHANS, evidence=state.orphans)
