from chaos.checks.base import Check, provoked_by
from chaos.checks.cancellations import is_injected
from chaos.events import Event, Logged, Severity
from chaos.text import shorten

NO_LOG = "Pass --server-log FILE or --server-log-command, or let `vllm-chaos soak` launch it."
_UNPROVEN = "The log has not shown that it is this server's. Is it the right one?"

_SEVERITIES: dict[str, Severity] = {
    "cancel_scope": "error",
    # When it harms a request, that request fails the run.
    "cancelled_error": "warning",
    "exception": "warning",
}


class LoggedErrors(Check):
    name = "logged-errors"
    summary = "The server's log shows no CancelledError, broken cancel scope or other traceback."

    def observe(self, event: Event) -> None:
        if not isinstance(event, Logged) or event.incident.kind not in _SEVERITIES:
            return
        incident, cause = event.incident, event.incident.root_cause
        fault = self.history.fault_at(event.at)
        # A fault that only holds the server up excuses no exception.
        breaks_requests = bool({"error", "cut"} & self.history.excuses_at(event.at))
        expected = is_injected(incident) or breaks_requests
        fallout = incident.aftermath or self.history.outage_at(event.at) is not None
        harmless = incident.warning or incident.handled
        if incident.kind != "cancel_scope" and (expected or fallout or harmless):
            return
        unnamed = "a CancelledError" if incident.kind == "cancelled_error" else "a traceback"
        what = f"{cause.type}: {cause.message}".rstrip(": ") if cause else unnamed
        place = f" (at {cause.frame})" if cause and cause.frame else ""
        needs_no_fault = incident.signature in self.findings
        self.report(
            provoked_by(incident.signature, fault.fault if fault and not needs_no_fault else None),
            _SEVERITIES[incident.kind],
            f"The server logged {shorten(what.splitlines()[0], 200)}{place}",
            evidence=[incident.excerpt],
            count=event.count,
            advice=cause.advice if cause else None,
        )

    def why_skipped(self) -> str | None:
        history = self.history
        if "log" not in history.sight:
            return NO_LOG
        if history.log_checked and not history.log_checked.is_servers:
            return history.log_checked.reason or _UNPROVEN
        return None
