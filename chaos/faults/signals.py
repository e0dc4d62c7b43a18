"""What the faults that signal a server process share."""

import signal
from typing import ClassVar

import psutil

from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.reach import Reach
from chaos.target.processes import Role, title

_ROLE_NAMES = {"api": "API server", "engine": "EngineCore", "worker": "worker"}


class ProcessFault(ScheduledFault):
    role: ClassVar[Role]

    def why_unavailable(self, reach: Reach) -> str | None:
        if reach.server.tree is None:
            return "It needs the server's processes: launch the server, or pass --pid."
        candidates = reach.server.tree.with_role(self.role)
        if not candidates:
            where = f"under pid {reach.server.tree.root.pid}"
            hint = " Workers need tensor parallelism or --distributed-executor-backend mp."
            return f"There is no {_ROLE_NAMES[self.role]} process {where}." + (
                hint if self.role == "worker" else ""
            )
        try:
            candidates[0].send_signal(0)
        except psutil.AccessDenied:
            return f"This user may not signal {title(candidates[0])}."
        return None

    def pick(self, reach: Reach) -> psutil.Process:
        if reason := self.why_unavailable(reach):
            raise MissedError(reason)
        assert reach.server.tree is not None
        return reach.rng.choice(reach.server.tree.with_role(self.role))


class LethalSignal(ProcessFault):
    """Requests may fail until the server is back, but none may be left hanging."""

    number: ClassVar[signal.Signals]
    lethal = True
    excuses = ("error", "cut", "unreachable")

    async def inject(self, reach: Reach) -> str:
        victim = self.pick(reach)
        hit = f"{self.number.name} to {title(victim)}"
        victim.send_signal(self.number)
        return hit
