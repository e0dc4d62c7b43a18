"""An outage, and its events. These follow from the others, so no journal stores them."""

from dataclasses import dataclass, field
from typing import Literal

from chaos.events.base import Event
from chaos.events.faults import FaultFired
from chaos.events.server import Aftermath, OutageSignal, SignalKind
from chaos.triage import Incident, RootCause
from chaos.triage.messages import cause_of_exit

OutageKind = Literal["death", "hang", "stop", "unreachable"]


@dataclass
class Outage:
    """The signs of one loss of the server, from every source."""

    began: float
    # The lethal fault that caused it, and the harmless one that was active, if any.
    injected_by: FaultFired | None = None
    during: str | None = None
    on_first_request: bool = False
    signs: dict[SignalKind, OutageSignal] = field(default_factory=dict)
    aftermath: Aftermath | None = None
    ended: float | None = None
    kind: OutageKind | None = None
    # A fleet does not serve. The deaths behind that are its replicas' own.
    is_of_router: bool = False

    @property
    def injected_fault(self) -> str | None:
        return self.injected_by.fault if self.injected_by else None

    @property
    def fault(self) -> str | None:
        return self.injected_fault or self.during

    @property
    def first_sign(self) -> OutageSignal:
        return next(iter(self.signs.values()))

    @property
    def logged_incident(self) -> Incident | None:
        return self.signs["log"].incident if "log" in self.signs else None

    @property
    def cause(self) -> RootCause | None:
        logged = self.logged_incident.root_cause if self.logged_incident else None
        # A process that native code crashes may have no time to log.
        status = self.aftermath.exit_status if self.aftermath else None
        return logged or (cause_of_exit(status) if status else None)

    @property
    def may_be_the_network(self) -> bool:
        return self.signs.keys() <= {"gateway", "unreachable"}

    @property
    def _stop_was_requested(self) -> bool:
        incident = self.signs["stop"].incident
        return incident is not None and incident.detail == ("requested",)

    def kind_from_signs(self) -> OutageKind | None:
        """None while a broken path to a healthy server would look the same."""
        signs, fault = self.signs.keys(), self.injected_by
        if self.is_of_router:
            is_unclear = signs == {"unreachable"} and not fault
            return None if is_unclear else "hang" if signs == {"hang"} else "stop"
        if "log" in signs:
            return "death"
        if fault and fault.orderly:
            return "stop"
        # vLLM also shuts down by itself when its engine is gone, and fails requests either way.
        if "stop" in signs and not fault and (self._stop_was_requested or "errors" not in signs):
            return "stop"
        has_exited = self.aftermath is not None and self.aftermath.exit_status is not None
        if has_exited or "exit" in signs or "errors" in signs:
            return "death"
        if "hang" in signs:
            return "hang"
        return "death" if fault else None

    def kind_by_default(
        self, same_process: bool | None, saw_process: bool, saw_log: bool
    ) -> OutageKind:
        """For an outage of which the process and the log, if in sight, showed nothing."""
        if same_process is not None:
            return "unreachable" if same_process else "death"
        if saw_process:
            return "unreachable"
        if "refused" in self.signs or ("gateway" in self.signs and not saw_log):
            return "death"
        return "unreachable"


class OutageStarted(Event):
    """At its first sign. Each outage has these three events once, in this order."""

    outage: Outage


class OutageClassified(Event):
    """Its kind is known."""

    outage: Outage


class OutageEnded(Event):
    outage: Outage
    # The server produced a token. Otherwise the run ended, or was cut off.
    recovered: bool
