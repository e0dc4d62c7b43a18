"""What a run does with a target: a soak, a preflight, a replay or a watch."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from chaos.events import Ending
from chaos.run.startup import start_failure
from chaos.run.target_run import TargetRun
from chaos.run.targets import Monitor


class RunEnd(NamedTuple):
    ending: Ending
    detail: str = ""


class Driver(ABC):
    """The runner calls `start_target`, `first_token` and `drive`, in that order."""

    sends_load: ClassVar[bool] = True

    def __init__(self, run: TargetRun) -> None:
        self.run = run
        # From then on a UsageError ends the run with a verdict, and no longer as bad usage.
        self.has_begun = False

    async def start_target(self) -> None:
        """Returns once it listens. Raises UsageError if it never will."""
        await self.run.target.start(self.run.log)

    async def first_token(self) -> bool:
        """False if the server was lost on its first request."""
        run = self.run
        is_up = await run.supervisor.first_token()
        if not is_up and run.settings.caveat:  # An adapter that does not fit is no defect.
            when = "on its first request"
            raise await start_failure(run.settings, run.target.server, run.log, when)
        return is_up

    @abstractmethod
    async def drive(self) -> RunEnd:
        """The test. Meanwhile the runner recovers a lost server, and cancels this if it can't."""

    async def keep_running(self, monitor: Monitor) -> None:
        """A monitor that fails ends the run, since a pass would then be blind."""
        await monitor()

    def end_in_order(self) -> bool:
        """Locust asks for the end. True if that completes the test, and `drive` will return."""
        return False
