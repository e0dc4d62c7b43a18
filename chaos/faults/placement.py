"""Where in a fleet a fault strikes, and what it can reach there."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from chaos.faults.base import ScheduledFault
from chaos.faults.context import FaultContext
from chaos.scenario import Scenario
from chaos.state.history import History
from chaos.util.errors import did_you_mean

NO_FLEET = "It needs a fleet: one --url with several --direct-url, or [fleet] in the scenario."
ROUTER = "router"


class Fire(Protocol):
    async def __call__(self, fault: ScheduledFault, place: int | None = None) -> bool:
        """True if it took effect, and the router uses the replica again."""


@dataclass(frozen=True)
class Replica:
    name: str
    role: str
    history: History
    reach: FaultContext
    fire: Fire


@dataclass(frozen=True)
class FleetHandle:
    """Every part of a fleet has it in its FaultContext."""

    scenario: Scenario
    replicas: list[Replica]
    # What the user's commands are told of the router.
    router_variables: Callable[[], dict[str, str]]
    # So far, once the open cases are judged.
    count_lost_requests: Callable[[], Awaitable[int]]

    def replica_at(self, reach: FaultContext) -> Replica | None:
        return next((one for one in self.replicas if one.reach.api is reach.api), None)


def servers_in(reach: FaultContext) -> list[FaultContext]:
    fleet = reach.find(FleetHandle)
    return [replica.reach for replica in fleet.replicas] if fleet else [reach]


def strikes_a_replica(fault: ScheduledFault) -> bool:
    return fault.in_a_fleet == "replica" and fault.choice.on != ROUTER


def named_replicas(fault: ScheduledFault, fleet: FleetHandle) -> list[Replica]:
    return [one for one in fleet.replicas if fault.choice.on in (None, one.role, one.name)]


def why_nowhere(fault: ScheduledFault, reach: FaultContext) -> str | None:
    """As `why_unavailable`, for a fleet too: there one replica that can take it is enough."""
    fleet, on = reach.find(FleetHandle), fault.choice.on
    if fleet is None:
        return f"`on` names a part of a fleet. {NO_FLEET}" if on else fault.why_unavailable(reach)
    if on and fault.in_a_fleet == "router":
        return "It acts on the connections to the router, so it takes no `on`."
    if on != ROUTER and not named_replicas(fault, fleet):
        names = [name for one in fleet.replicas for name in (one.role, one.name)]
        hint = did_you_mean(on or "", dict.fromkeys([*names, ROUTER]))
        return f"The fleet has no {on!r}. {hint}"
    if not strikes_a_replica(fault):
        return fault.why_unavailable(reach)
    reasons = [fault.why_unavailable(one.reach) for one in named_replicas(fault, fleet)]
    return reasons[0] if all(reasons) else None
