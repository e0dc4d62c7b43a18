from functools import partial

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, Logged
from chaos.protocol import ServerError
from chaos.state.history import is_injected
from chaos.state.symptoms import tells_of_pause
from chaos.util.text import shorten

NO_LOG = "Pass --server-log FILE or --server-log-command, or let `vllm-chaos soak` launch it."
_UNPROVEN = "The log has not shown that it is this server's. Is it the right one?"

_logged = partial(FindingKind, needs=("log",), replay="log", baseline_softens=True)
CANCEL_SCOPE = _logged(
    "cancel_scope",
    "error",
    "The server left a cancel scope in another task than the one that entered it.",
    "The cancellation can then strike unrelated tasks, and take down requests or the server.",
    "Find the async generator or MCP session in the traceback, and report it with the bundle.",
)
# When it harms a request, that request fails the run.
CANCELLED = _logged(
    "cancelled_error",
    "warning",
    "The server logged a CancelledError that no fault explains.",
    "A cancellation escaped its handler, which may have skipped the request's clean-up.",
    "See whether requests failed or stayed in the engine at that time, and replay the bundle.",
)
EXCEPTION = _logged(
    "exception",
    "warning",
    "The server logged a traceback that no fault explains.",
    "An error went unhandled. If it harmed a request, that request is a finding of its own.",
    "Read the traceback. Waive the finding if it is harmless.",
)
_BY_INCIDENT = {kind.name: kind for kind in (CANCEL_SCOPE, CANCELLED, EXCEPTION)}


class LoggedErrors(Check):
    name = "logged-errors"
    summary = "The server's log shows no CancelledError, broken cancel scope or other traceback."

    def observe(self, event: Event) -> None:
        if not isinstance(event, Logged) or event.incident.kind not in _BY_INCIDENT:
            return
        incident, cause = event.incident, event.incident.root_cause
        fault = self.history.faults.at(event.at)
        # A fault that only holds the server up excuses no exception.
        excuses = self.history.faults.excuses_at(event.at)
        # The route for Messages logs each refusal that it passes on.
        is_refusal = cause and tells_of_pause(ServerError(None, cause.type, cause.message))
        is_excused = excuses & {"error", "cut"} or (is_refusal and "paused" in excuses)
        expected = is_injected(incident) or is_excused
        fallout = incident.aftermath or self.history.outages.at(event.at) is not None
        harmless = incident.warning or incident.handled
        if incident.kind != "cancel_scope" and (expected or fallout or harmless):
            return
        unnamed = "a CancelledError" if incident.kind == "cancelled_error" else "a traceback"
        what = f"{cause.type}: {cause.message}".rstrip(": ") if cause else unnamed
        place = f" (at {cause.frame})" if cause and cause.frame else ""
        self.report_finding(
            _BY_INCIDENT[incident.kind],
            f"The server logged {shorten(what.splitlines()[0], 200)}{place}",
            detail=incident.detail,
            during=fault.fault if fault else None,
            evidence=[incident.excerpt],
            count=event.count,
            advice=cause.advice if cause else None,
        )

    def why_skipped(self) -> str | None:
        history = self.history
        if history.replicas:
            return None
        if "log" not in history.sources.status:
            return NO_LOG
        if history.sources.log_checked and not history.sources.log_checked.is_servers:
            return history.sources.log_checked.reason or _UNPROVEN
        return None
