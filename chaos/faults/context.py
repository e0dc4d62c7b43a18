"""What a scheduled fault can act on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

from chaos.events import Event
from chaos.faults.controls import Controls
from chaos.target.api import ServerApi
from chaos.target.guardian import Guardian
from chaos.target.server import Server

Handle = TypeVar("Handle")


@dataclass(frozen=True)
class FaultContext:
    server: Server
    api: ServerApi
    # Entrust it with the undoing of anything that would outlast us.
    guardian: Guardian
    # Seeded for each firing.
    rng: Random
    # What runs beside the server for some workload, such as a tool server.
    companions: tuple[object, ...] = ()
    # For what a fault finds out, so that a check can judge it.
    record: Callable[[Event], None] = lambda _: None
    controls: Controls = field(default_factory=Controls)

    def find(self, kind: type[Handle]) -> Handle | None:
        return next((one for one in self.companions if isinstance(one, kind)), None)

    def require(self, kind: type[Handle]) -> Handle:
        """One that `why_unavailable` has found."""
        handle = self.find(kind)
        assert handle is not None
        return handle
