from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, VictimFate

VICTIM_HANGS = FindingKind(
    "task:*-left-hanging",
    "error",
    "A request whose task failed got no error, and waited in vain.",
    "When a handler in the API server fails, its user waits until their own timeout.",
    "Give clients a read timeout, and report it to vLLM with the fault's name.",
)
VICTIM_NOT_ABORTED = FindingKind(
    "task:*-not-aborted",
    "warning",
    "The engine kept a request whose task had failed.",
    "Such a request keeps its KV blocks and its place until max_tokens.",
    "Cap max_tokens to bound the waste, and report it to vLLM with the fault's name.",
)


class Victims(Check):
    name = "task"
    summary = "A request whose task was struck fails, and the engine stops generating for it."

    def observe(self, event: Event) -> None:
        if not isinstance(event, VictimFate) or self.history.outages.at(event.at):
            return
        kind = "streamed" if event.streamed else "non-streamed"
        if event.client_got is None:
            summary = f"A {kind} request whose task was struck got no error, and waited in vain."
            self.report_finding(VICTIM_HANGS, summary, detail=kind, fault=event.fault)
        if not event.released:
            tokens = event.tokens_after
            self.report_finding(
                VICTIM_NOT_ABORTED,
                f"The engine {'went on generating for' if tokens else 'held on to'} a {kind} "
                "request whose task was struck.",
                evidence=[f"{tokens} tokens were scheduled for it afterwards."] if tokens else [],
                detail=kind,
                fault=event.fault,
            )
