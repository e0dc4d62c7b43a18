from chaos.checks.base import Check, provoked_by
from chaos.checks.history import History
from chaos.checks.outages import Outage
from chaos.events import CausePlanted, Event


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
        if planted is None or outage.kind != "death" or not self.history.sees("log"):
            return
        cause = outage.cause
        excerpts = [sign.incident.excerpt for sign in outage.signs.values() if sign.incident]
        if cause is None:
            signature, summary = "missing", "The server died, and its log holds no cause."
        elif not any(planted.text in text for text in (cause.message, *excerpts)):
            signature = "wrong"
            summary = f"The log blames {cause.type} for a death that another error caused."
        else:
            return
        self.report(
            provoked_by(f"root-cause:{signature}", planted.fault),
            "warning",
            summary,
            evidence=excerpts,
        )

    def why_skipped(self) -> str | None:
        is_blind = self._planted and "log" not in self.history.ever_seen
        return "Pass --server-log FILE." if is_blind else None
