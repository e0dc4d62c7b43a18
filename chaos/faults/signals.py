"""Faults that signal a server process."""

import signal
from collections.abc import Callable
from typing import ClassVar

import psutil

from chaos.events import Harm
from chaos.faults.base import DOWNTIME, MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.target.guardian import SendSignal
from chaos.target.processes import ProcessRole, birth, is_rust_frontend, title

_ROLE_NAMES = {"api": "API server", "engine": "EngineCore", "worker": "worker"}


class ProcessFault(ScheduledFault):
    role: ClassVar[ProcessRole]

    def why_unavailable(self, reach: FaultContext) -> str | None:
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

    def pick(self, reach: FaultContext) -> psutil.Process:
        if reason := self.why_unavailable(reach):
            raise MissedError(reason)
        assert reach.server.tree is not None
        return reach.rng.choice(reach.server.tree.with_role(self.role))


class LethalSignal(ProcessFault):
    """Requests may fail until the server is back, but none may be left hanging."""

    number: ClassVar[signal.Signals]
    lethal = True
    excuses = DOWNTIME

    async def inject(self, reach: FaultContext) -> str:
        victim = self.pick(reach)
        hit = f"{self.number.name} to {title(victim)}"
        victim.send_signal(self.number)
        return hit


class Freeze(ProcessFault):
    """Requests may miss their deadlines meanwhile, but none may get an error."""

    excuses: tuple[Harm, ...] = ("stall",)
    lasts = 15.0
    _thaws: tuple[tuple[SendSignal, Callable[[], None]], ...] = ()

    async def inject(self, reach: FaultContext) -> str:
        victim = self.pick(reach)
        self.freeze(reach, victim)
        return f"SIGSTOP to {title(victim)}"

    def freeze(self, reach: FaultContext, victim: psutil.Process) -> None:
        thaw = SendSignal(victim.pid, birth(victim.pid), signal.SIGCONT)
        # Before the stop, so that there is no moment at which our death would leave it frozen.
        self._thaws += ((thaw, reach.guardian.entrust(thaw)),)
        victim.send_signal(signal.SIGSTOP)

    async def heal(self, reach: FaultContext) -> None:
        for thaw, withdraw in self._thaws:
            thaw.carry_out()
            withdraw()


class KillApi(LethalSignal):
    name = "kill-api"
    summary = "SIGKILL an API server process."
    role = "api"
    number = signal.SIGKILL


class KillEngine(LethalSignal):
    name = "kill-engine"
    summary = "SIGKILL an EngineCore process, as the out-of-memory killer would."
    role = "engine"
    number = signal.SIGKILL


class KillWorker(LethalSignal):
    name = "kill-worker"
    summary = "SIGKILL a worker process."
    role = "worker"
    number = signal.SIGKILL


class TermApi(LethalSignal):
    name = "term-api"
    summary = "SIGTERM an API server process, as a rolling update does."
    role = "api"
    number = signal.SIGTERM
    orderly = True

    def pick(self, reach: FaultContext) -> psutil.Process:
        victim, tree = super().pick(reach), reach.server.tree
        assert tree is not None
        # A rolling update signals the launcher, which would live on if its frontend alone left.
        launcher = victim.parent() if is_rust_frontend(victim) else None
        return launcher if launcher and launcher in tree.members() else victim


class TermEngine(LethalSignal):
    name = "term-engine"
    summary = "SIGTERM an EngineCore process."
    role = "engine"
    number = signal.SIGTERM


class TermWorker(LethalSignal):
    name = "term-worker"
    summary = "SIGTERM a worker process."
    role = "worker"
    number = signal.SIGTERM


class FreezeApi(Freeze):
    name = "freeze-api"
    summary = "SIGSTOP an API server process, then SIGCONT."
    role = "api"
    excuses = ("stall", "unreachable")


class FreezeEngine(Freeze):
    name = "freeze-engine"
    summary = "SIGSTOP an EngineCore process, then SIGCONT."
    role = "engine"


class FreezeWorker(Freeze):
    name = "freeze-worker"
    summary = "SIGSTOP a worker process, then SIGCONT."
    role = "worker"
