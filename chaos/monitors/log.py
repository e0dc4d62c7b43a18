"""Turns the server's log, from wherever it comes, into events."""

from collections.abc import Callable

from anyio.abc import TaskGroup
from msgspec.structs import replace

from chaos.core.known_defects import Triggers, triggers_in
from chaos.events import Logged
from chaos.monitors.log_identity import LogIdentity
from chaos.monitors.recorder import Recorder, next_tick
from chaos.target.api import ServerApi
from chaos.triage import Incident, RootCause, Triage, startup_failure
from chaos.util import clock
from chaos.util.text import shorten

_TAIL_BYTES = 200_000
_FLUSH_INTERVAL = 2 * clock.TICK
_MAX_SIGNATURES_A_FLUSH = 20
_EXCERPTS_A_SIGNATURE, _SHORT_EXCERPT = 3, 100
_MAX_REMEMBERED_SIGNATURES = 300
# In a flood that lasts, events come at this rate, and each counts more incidents.
_EVENTS_A_SECOND, _BURST = 1.0, 120.0


class LogMonitor:
    def __init__(self, recorder: Recorder, keep_copy: Callable[[bytes], None]) -> None:
        self.tail = b""
        # Whether the server that was started last has logged its death.
        self.tells_of_death = False
        self.identity = LogIdentity(recorder)
        self._recorder = recorder
        self._keep_copy = keep_copy
        self._triage = Triage()
        self._pending: dict[tuple[str, Triggers], Logged] = {}
        self._excerpts: dict[tuple[str, Triggers], int] = {}

    def take(self, data: bytes) -> None:
        self.keep(data)
        self.identity.take(data)
        self._note(self._triage.feed(data, clock.now()))

    def keep(self, data: bytes) -> None:
        """All that is done with a log that is not vLLM's."""
        self._keep_copy(data)
        self.tail = (self.tail + data)[-_TAIL_BYTES:]

    def identify(
        self, group: TaskGroup, api: ServerApi, is_own_output: bool = False, past: bytes = b""
    ) -> None:
        """Before the log is read."""
        self.identity.begin(is_own_output, past)
        if not is_own_output:
            group.start_soon(self.identity.keep_marking, api)

    async def run(self) -> None:
        allowance = _BURST
        while True:
            await next_tick(_FLUSH_INTERVAL)
            self._note(self._triage.flush(clock.now()))
            allowance = min(_BURST, allowance + _EVENTS_A_SECOND * _FLUSH_INTERVAL)
            if allowance >= len(self._pending):
                allowance -= len(self._pending)
                self._record_pending()

    def end_lifetime(self) -> None:
        """The server that wrote the log so far is gone, so nothing more belongs to its errors."""
        self._note(self._triage.server_restarted())
        self._record_pending()

    def begin_lifetime(self) -> None:
        self.end_lifetime()
        self.tail, self.tells_of_death = b"", False

    def close(self) -> None:
        self._note(self._triage.close())
        self._record_pending()

    def startup_failure(self) -> RootCause | None:
        return startup_failure(self.tail.decode(errors="replace"))

    def _note(self, incidents: list[Incident]) -> None:
        for incident in incidents:
            self.tells_of_death |= incident.kind == "engine_death"
            if not self._recorder.state.listening:
                continue
            if incident.kind == "engine_death":
                self._recorder.sign(
                    "log", "The log tells of an engine death.", incident.at, incident
                )
            elif incident.kind == "orderly_stop":
                self._recorder.sign("stop", "The log tells of a shutdown.", incident.at, incident)
            elif incident.kind != "hang":  # A soak sees those for itself.
                self._add_pending(incident)

    def _add_pending(self, incident: Incident) -> None:
        """A flood of tracebacks must not become a flood of events."""
        is_full = len(self._pending) >= _MAX_SIGNATURES_A_FLUSH
        if is_full and all(incident.signature != signature for signature, _ in self._pending):
            incident = replace(incident, detail=("many-kinds",))
        triggers = triggers_in(incident.signature, incident.excerpt)
        key = incident.signature, triggers
        if logged := self._pending.get(key):
            logged.count += 1
            return
        seen = self._excerpts.get(key, 0)
        if seen < _EXCERPTS_A_SIGNATURE and (
            seen or len(self._excerpts) < _MAX_REMEMBERED_SIGNATURES
        ):
            # One from an outage is not reported, so it does not use up the allowance.
            self._excerpts[key] = seen + self._recorder.history.is_serving
        elif triggers and not any(triggers):
            # Those before it may have been excused. With no text, it would pass for a known defect.
            last_line = incident.excerpt.rpartition("\n")[2]
            incident = replace(incident, excerpt=shorten(last_line, _SHORT_EXCERPT))
        else:
            incident = replace(incident, excerpt="")
        self._pending[key] = Logged(incident.at, incident)

    def _record_pending(self) -> None:
        pending, self._pending = self._pending, {}
        for logged in pending.values():
            self._recorder.record(logged)
