from chaos.checks.base import Check
from chaos.events import Event, FatalInput
from chaos.text import shorten

_ADVICE = (
    "Any client can send this. Refuse it at a gateway until the server is mended. "
    "The bundle of the outage holds the request."
)


class FatalInputs(Check):
    name = "fatal-input"
    summary = "No single input takes the server down."

    def observe(self, event: Event) -> None:
        if not isinstance(event, FatalInput):
            return
        outage = self.history.outages[-1]
        cause = outage.cause
        effect = "hangs" if outage.kind == "hang" else "kills"
        why = f" ({cause.type}: {shorten(cause.message, 100)})" if cause else ""
        # The outage is the error, and one waiver should do for both.
        self.report(
            f"{self.name}:{event.edge.partition('=')[0]}",
            "warning",
            f"A request with {event.edge} {effect} the server{why}. It is no longer sent.",
            evidence=[f"POST {event.path} with {event.edge}, from the workload {event.workload}."],
            advice=_ADVICE,
        )
