from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, ProbeSample

ESCAPED = FindingKind(
    "cancelled_error:escaped",
    "warning",
    "A CancelledError escaped a request.",
    "No fault caused it, and it may have skipped the request's clean-up.",
    "Pass --server-log FILE to get its traceback.",
    needs=("log", "probe"),
    replay="log",
)


class Escapes(Check):
    name = "escapes"
    summary = "No CancelledError escapes a request unless a fault caused it, as the probe sees it."

    def observe(self, event: Event) -> None:
        history = self.history
        # Where the log is in sight it tells of the same errors, and tells more.
        if not isinstance(event, ProbeSample) or not event.unplanned or history.sources.sees("log"):
            return
        fault = history.faults.at(event.at)
        if history.outages.at(event.at) or (fault and "cut" in fault.excuses):
            return
        self.report_finding(
            ESCAPED,
            during=fault.fault if fault else None,
            evidence=[event.last_escape],
            count=event.unplanned,
        )
