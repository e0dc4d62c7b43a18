from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import CausePlanted, Event, Outage
from chaos.state.history import History

CAUSE_MISSING = FindingKind(
    "root-cause:missing",
    "warning",
    "The server died, and its log holds no cause.",
    "A real crash of this sort would leave you nothing to debug.",
    "Check that the log includes the engine's output. If so, report the silent death to vLLM.",
    needs=("log",),
)
CAUSE_WRONG = FindingKind(
    "root-cause:wrong",
    "warning",
    "The server's log blames another error than the one that killed it.",
    "After a real crash of this sort, the log would send you the wrong way.",
    "Report to vLLM which error hid the injected one. The evidence has the traceback.",
    needs=("log",),
)


class RootCauseLogged(Check):
    name = "root-cause"
    summary = "When an error inside the server kills it, its log names that error."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._planted: dict[str, CausePlanted] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, CausePlanted):
            self._planted[event.fault] = event

    def observe_outage(self, outage: Outage) -> None:
        planted = self._planted.get(outage.injected_by.fault) if outage.injected_by else None
        if planted is None or outage.kind != "death" or not self.history.sources.sees("log"):
            return
        cause = outage.cause
        excerpts = [sign.incident.excerpt for sign in outage.signs.values() if sign.incident]
        if cause is None:
            self.report_finding(CAUSE_MISSING, fault=planted.fault, evidence=excerpts)
        elif not any(planted.text in text for text in (cause.message, *excerpts)):
            summary = f"The log blames {cause.type} for a death that another error caused."
            self.report_finding(CAUSE_WRONG, summary, fault=planted.fault, evidence=excerpts)

    def why_skipped(self) -> str | None:
        is_blind = self._planted and "log" not in self.history.sources.ever_seen
        return "Pass --server-log FILE." if is_blind else None
