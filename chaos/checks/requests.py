from chaos.checks.base import Check
from chaos.events import Event, Tally
from chaos.state.symptoms import request_kind


class Requests(Check):
    name = "requests"
    summary = "Valid requests get a whole, sound answer in time; invalid ones get a 4xx."

    def observe(self, event: Event) -> None:
        for trouble in event.troubles if isinstance(event, Tally) else ():
            self.report_finding(
                request_kind(
                    trouble.kind, trouble.check, trouble.baseline_softens, trouble.covered_by
                ),
                trouble.summary,
                detail=trouble.detail,
                fault=trouble.fault,
                during=trouble.faults,
                count=trouble.count,
                evidence=trouble.evidence,
                severity=trouble.severity,
            )
