from chaos.checks.base import Check
from chaos.events import Event, Tally


class Requests(Check):
    name = "requests"
    summary = "Valid requests get a whole, sound answer in time; invalid ones get a 4xx."

    def observe(self, event: Event) -> None:
        for trouble in event.troubles if isinstance(event, Tally) else ():
            self.report(
                trouble.signature,
                trouble.severity,
                trouble.summary,
                evidence=trouble.evidence,
                count=trouble.count,
                check=trouble.check,
            )
