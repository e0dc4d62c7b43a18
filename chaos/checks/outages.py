"""Merges the signs of a lost server, from every source, into one outage."""

from dataclasses import dataclass, field
from typing import Literal

from chaos.events import Aftermath, DownSign, FaultFired, SignKind
from chaos.triage import RootCause

Kind = Literal["death", "hang", "stop", "unreachable"]


@dataclass
class Outage:
    began: float
    # The lethal fault that caused it, and the harmless one that was active, if any.
    injected_by: FaultFired | None = None
    during: str | None = None
    on_first_request: bool = False
    signs: dict[SignKind, DownSign] = field(default_factory=dict)
    aftermath: Aftermath | None = None
    ended: float | None = None
    kind: Kind | None = None

    @property
    def fault(self) -> str | None:
        return self.injected_by.fault if self.injected_by else self.during

    @property
    def cause(self) -> RootCause | None:
        sign = self.signs.get("log")
        return sign.incident.root_cause if sign and sign.incident else None

    @property
    def may_be_the_network(self) -> bool:
        return self.signs.keys() <= {"gateway", "unreachable"}

    def kind_from_signs(self) -> Kind | None:
        """None while a broken path to a healthy server would look the same."""
        signs, fault = self.signs.keys(), self.injected_by
        if "log" in signs:
            return "death"
        if fault and fault.orderly:
            return "stop"
        if "stop" in signs and "errors" not in signs and not fault:
            return "stop"
        if "exit" in signs or "errors" in signs:
            return "death"
        if "hang" in signs:
            return "hang"
        return "death" if fault else None

    def kind_in_hindsight(self, same_process: bool | None, watched_closely: bool) -> Kind:
        """`watched_closely`: the process or its log was in sight, and showed nothing."""
        if same_process is not None:
            return "unreachable" if same_process else "death"
        if "refused" in self.signs or ("gateway" in self.signs and not watched_closely):
            return "death"
        return "unreachable"
