from chaos.checks.base import Check, provoked_by
from chaos.events import Event, VictimFate


class Victims(Check):
    name = "task"
    summary = "A request whose task was struck fails, and the engine stops generating for it."

    def observe(self, event: Event) -> None:
        if not isinstance(event, VictimFate) or self.history.outage_at(event.at):
            return
        kind = "streamed" if event.streamed else "non-streamed"
        if event.client_got is None:
            self.report(
                provoked_by(f"task:{kind}-left-hanging", event.fault),
                "error",
                f"A {kind} request whose task was struck got no error, and waited in vain.",
            )
        if not event.released:
            tokens = event.tokens_after
            self.report(
                provoked_by(f"task:{kind}-not-aborted", event.fault),
                "warning",
                f"The engine {'went on generating for' if tokens else 'held on to'} a {kind} "
                "request whose task was struck.",
                evidence=[f"{tokens} tokens were scheduled for it afterwards."] if tokens else [],
                advice="Such a request keeps its KV blocks and its place until max_tokens.",
            )
