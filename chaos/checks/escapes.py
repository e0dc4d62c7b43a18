from chaos.checks.base import Check, provoked_by
from chaos.events import Event, ProbeSample


class Escapes(Check):
    name = "escapes"
    summary = "No CancelledError escapes a request unless a fault caused it, as the probe sees it."

    def observe(self, event: Event) -> None:
        history = self.history
        # Where the log is in sight it tells of the same errors, and tells more.
        if not isinstance(event, ProbeSample) or not event.unplanned or history.sees("log"):
            return
        fault = history.fault_at(event.at)
        if history.outage_at(event.at) or (fault and "cut" in fault.excuses):
            return
        self.report(
            provoked_by("cancelled_error:escaped", fault.fault if fault else None),
            "warning",
            "A CancelledError escaped a request.",
            evidence=[event.last_escape],
            count=event.unplanned,
        )
