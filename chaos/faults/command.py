import os
import subprocess
import tempfile
from collections.abc import Callable
from typing import Annotated
from urllib.parse import urlsplit

import anyio
from msgspec import Meta

from chaos.events import Harm
from chaos.faults.base import DOWNTIME, MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.faults.placement import FleetHandle
from chaos.scenario import Duration, FaultChoice
from chaos.target.child import Child, can_run
from chaos.target.guardian import RunCommand
from chaos.util.text import program_only, shorten

_LAST_OUTPUT = 400


class CommandFault(ScheduledFault):
    name = "command"
    summary = "Run your own `inject` command, and `undo` when it has lasted."
    commands = ("inject", "undo")

    class Options(ScheduledFault.Options, frozen=True):
        inject: Annotated[list[str], Meta(min_length=1)]
        undo: list[str] = []
        lethal: bool = False
        excuses: tuple[Harm, ...] | None = None
        timeout: Duration = Duration(60)

    _withdraw: Callable[[], None] | None = None

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        self.lethal = self.options.lethal
        usual = DOWNTIME if self.lethal else ()
        self.excuses = usual if self.options.excuses is None else self.options.excuses
        self.lasts = 10.0 if self.options.undo else 0.0

    def why_unavailable(self, reach: FaultContext) -> str | None:
        return why_no_program(self.options.inject) or why_no_program(self.options.undo)

    async def inject(self, reach: FaultContext) -> str:
        if self.options.undo:
            self._withdraw = reach.guardian.entrust(RunCommand(self.options.undo, variables(reach)))
        if failure := await failure_of(self.options.inject, reach, self.options.timeout):
            raise MissedError(failure)
        return " ".join(program_only(self.options.inject))

    async def heal(self, reach: FaultContext) -> None:
        if self._withdraw:
            # Also after a failed `inject`, which may have done half of its work.
            failure = await failure_of(self.options.undo, reach, self.options.timeout)
            self._withdraw()
            if failure:
                raise subprocess.SubprocessError(failure)


def why_no_program(argv: list[str]) -> str | None:
    if argv and not can_run(argv):
        return f"There is no program {argv[0]!r}. Give each argument as its own item."
    return None


async def failure_of(argv: list[str], reach: FaultContext, limit: float) -> str | None:
    """Runs a command of the user's. What went wrong, if anything."""
    with tempfile.TemporaryFile() as output:
        child = Child(argv, reach.guardian, output, os.environ | variables(reach))
        try:
            with anyio.move_on_after(limit):
                while child.exit_status is None:  # noqa: ASYNC110
                    await anyio.sleep(0.02)
        finally:
            status = child.exit_status
            # What a finished command left running, such as a restarted server, is not ours.
            await child.stop() if status is None else child.release()
        output.seek(max(0, output.seek(0, 2) - _LAST_OUTPUT))
        said = " ".join(output.read().decode(errors="replace").split())
    if status == 0:
        return None
    how = "timed out" if status is None else f"exited with status {status}"
    return f"{shorten(argv[0], 200)} {how}. {said}".strip()


def variables(reach: FaultContext) -> dict[str, str]:
    """They say which server a command is run for."""
    told = {"VLLM_CHAOS_URL": reach.api.url}
    if fleet := reach.find(FleetHandle):
        told |= fleet.router_variables()
        if replica := fleet.replica_at(reach):
            told["VLLM_CHAOS_INDEX"] = str(fleet.replicas.index(replica))
            told["VLLM_CHAOS_ADDRESS"] = urlsplit(reach.api.url).netloc
    return told
