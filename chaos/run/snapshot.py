"""What surrounded a finding: the requests of all workers, the faults, the log and the metrics."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from chaos import wire
from chaos.core.recorded_request import RecordedRequest
from chaos.events import ResourceSample, ServerSample
from chaos.faults import FAULTS
from chaos.run.load_link import LoadLink
from chaos.scenario import FaultChoice
from chaos.state.history import History
from chaos.store.bundle import Firing
from chaos.target.api import ServerApi
from chaos.triage import RootCause
from chaos.util import clock

# How far back it reaches, and how many requests it holds: for a lost server, and for the rest.
WIDE, NARROW = (60.0, 4096), (10.0, 1024)
MAX_BYTES = 8 * 1024 * 1024
# The first sign of a death can come a moment before its cause is on our clock.
_SLACK = 0.25


@dataclass
class Snapshot:
    at: float
    is_outage: bool
    # What came before the server's start cannot matter.
    since: float
    log: bytes
    metrics: list[ServerSample]
    resources: ResourceSample | None
    faults: list[Firing]
    cause: RootCause | None = None
    offender: str = ""
    requests: list[RecordedRequest] | None = field(default=None)

    async def recall(self, link: LoadLink, api: ServerApi) -> None:
        if self.requests is not None:
            return
        seconds, most = WIDE if self.is_outage else NARROW
        since, until, now = max(self.since, self.at - seconds), self.at + _SLACK, clock.now()
        workers = max(1, len(link.pool.present))
        names = [self.offender] if self.offender else []
        asked = wire.Recall(
            0, now - since, now - until, most // workers, MAX_BYTES // workers, names
        )
        # The controller's own requests can kill a server too.
        near = [f for f in api.recent if since <= (f.ended or self.at) and f.started < until]
        own = [f for f in api.recent if f.name == self.offender] if self.offender else near
        requests = [self._placed(request, 0) for request in own]
        for reply in await link.ask(asked):
            offset = link.pool.offset(reply.worker)
            if isinstance(reply, wire.Recalled) and offset is not None:
                requests += [self._placed(request, offset) for request in reply.requests]
        self.requests = sorted(requests, key=lambda request: request.started)

    def _placed(self, request: RecordedRequest, offset: float) -> RecordedRequest:
        shift, cause = offset - self.at, self.cause
        named = (*cause.request_ids, cause.message) if cause else ()
        return replace(
            request,
            started=round(request.started + shift, 4),
            ended=None if request.ended is None else round(request.ended + shift, 4),
            is_offender=request.name == self.offender,
            is_in_dump=bool(request.request_id) and any(request.request_id in one for one in named),
        )


def firings_before(at: float, since: float, history: History) -> list[Firing]:
    """A command's words stay out: they may hold credentials, and no replay runs them."""
    choices = {c.name: c for c in reversed(history.scenario.faults) if not FAULTS[c.name].commands}
    firings = []
    for window in history.faults.windows:
        fired, ended = window.fired, window.ended or at
        is_near = since <= fired.at <= at + _SLACK and at - ended < WIDE[0]
        # A replay has one server, and so nothing of the rest of a fleet.
        is_own = fired.replica == history.number
        if is_near and is_own and not window.missed:
            planned = choices.get(fired.fault, FaultChoice(fired.fault))
            choice = FaultChoice(planned.name, lasts=planned.lasts, options=planned.options)
            firings.append(Firing(round(fired.at - at, 4), choice, ended - fired.at, fired.lethal))
    return firings
