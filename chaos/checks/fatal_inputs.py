from collections.abc import Iterable

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, FatalInput
from chaos.state.history import History
from chaos.util.text import shorten

# The outage is the error, and one waiver should do for both.
FATAL_INPUT = FindingKind(
    "fatal-input",
    "warning",
    "A single request takes the server down.",
    "Any client can send it, by accident or on purpose.",
    "Refuse it at a gateway until the server is mended. The outage's bundle holds the request.",
    replay="never",
)


class FatalInputs(Check):
    name = "fatal-input"
    summary = "No single input takes the server down."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._untested: list[str] = []

    def doubts(self) -> Iterable[str]:
        return self._untested

    def observe(self, event: Event) -> None:
        if not isinstance(event, FatalInput):
            return
        outage = self.history.outages[-1]
        cause = outage.cause
        if cause and cause.is_emulator_limit:
            self._untested.append(f"The emulator can't run a request with {event.edge}.")
            return
        effect = "hangs" if outage.kind == "hang" else "kills"
        why = f" ({cause.type}: {shorten(cause.message, 100)})" if cause else ""
        self.report_finding(
            FATAL_INPUT,
            f"A request with {event.edge} {effect} the server{why}. It is no longer sent.",
            evidence=[f"POST {event.path} with {event.edge}, from the workload {event.workload}."],
            detail=event.edge.partition("=")[0],
        )
