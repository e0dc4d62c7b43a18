"""What a trial showed, so that a report tells of the shrunk case and not of the soak."""

from dataclasses import dataclass

from msgspec.structs import replace

from chaos.core.recorded_request import RecordedRequest
from chaos.repro.case import Case
from chaos.repro.driver import ReplayDriver
from chaos.store.bundle import Bundle
from chaos.triage import Incident, RootCause, Triage
from chaos.util import clock


@dataclass
class Sighting:
    summary: str
    evidence: list[str]
    cause: RootCause | None = None
    # The id of the known defect that it is on this server.
    known: str | None = None
    offender: RecordedRequest | None = None

    def applied_to(self, bundle: Bundle) -> Bundle:
        finding = replace(bundle.finding, summary=self.summary, evidence=self.evidence)
        flights = [self._renewed(request) for request in bundle.flights]
        finding.known = self.known
        return replace(bundle, finding=finding, root_cause=self.cause, flights=flights)

    def _renewed(self, request: RecordedRequest) -> RecordedRequest:
        if (seen := self.offender) and seen.name == request.name:
            return replace(request, evidence=seen.evidence, response=seen.response)
        return replace(request, evidence=[], response="")


class WatchedTrials:
    """Runs the shrinker's trials, and keeps what the last one to show the finding showed."""

    def __init__(self, driver: ReplayDriver, bundle: Bundle) -> None:
        self.latest: Sighting | None = None
        self._driver, self._bundle = driver, bundle

    @property
    def is_fresh(self) -> bool:
        return self._driver.is_fresh

    async def shows(self, case: Case) -> bool:
        if is_shown := await self._driver.shows(case):
            self.latest = await self._sighting()
        return is_shown

    async def _sighting(self) -> Sighting:
        driver, kind = self._driver, self._bundle.finding.declared
        finding = driver.finding or self._bundle.finding
        known, outages = finding.known, driver.run.history.outages
        if driver.server_version == self._bundle.environment.server_version:
            # Some are known only by an option, which an attached server does not show.
            known = known or self._bundle.finding.known
        if kind.loses_server and outages:
            outage, logged = outages[-1], outages[-1].logged_incident
            evidence = logged.excerpt if logged else outage.first_sign.detail
            sees_log = driver.run.history.sources.sees("log")
            cause = outage.cause or (None if sees_log else self._bundle.root_cause)
            return Sighting(kind.title, [evidence], cause, known)
        if kind.replay == "log" and (incident := self._last_logged(finding.cause)):
            return Sighting(kind.title, [incident.excerpt], incident.root_cause, known)
        if (offender := await driver.offender()) and offender.evidence:
            # Each rule that it broke has a piece of evidence. How it ended comes last, with none.
            pieces = dict(zip(offender.symptoms, offender.evidence, strict=False))
            evidence = pieces.get(finding.cause, finding.summary)
            return Sighting(evidence.partition("\n")[0], [evidence], None, known, offender)
        # Its evidence is that of the first trials, which were larger.
        return Sighting(finding.summary, [], self._bundle.root_cause, known)

    def _last_logged(self, signature: str) -> Incident | None:
        """From the log itself, since the monitor keeps the text of only the first few."""
        triage = Triage()
        incidents = [*triage.feed(self._driver.run.log.tail, clock.now()), *triage.close()]
        return next((one for one in reversed(incidents) if one.signature == signature), None)
