"""What a fault is."""

from typing import Any, ClassVar, Literal, get_args

import anyio

from chaos.core.recorded_request import Act, Phase
from chaos.core.sections import convert
from chaos.events import Harm
from chaos.faults.context import FaultContext
from chaos.scenario import Duration, FaultChoice, Section
from chaos.util.errors import UsageError
from chaos.util.registry import Registry
from chaos.wire import SocketPlan

# What requests may suffer while a lethal fault has the server down.
DOWNTIME: tuple[Harm, ...] = ("error", "cut", "unreachable")


class MissedError(Exception):
    """The fault found nothing to act on. The message says why."""


class Fault:
    """Subclass one of the two kinds below with a `name` and a `summary`; that registers it."""

    name: str
    summary: str
    # The options that hold a command line.
    commands: ClassVar[tuple[str, ...]] = ()

    class Options(Section, frozen=True):
        pass

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAULTS.add(cls)

    def __init__(self, choice: FaultChoice) -> None:
        self.choice = choice
        self.options: Any = convert(choice.options, self.Options)


class SocketFault(Fault):
    """Strikes a share of the requests, each on its own socket. It excuses no other request."""

    act: ClassVar[Act]
    phases: ClassVar[tuple[Phase, ...]] = get_args(Phase)
    share: ClassVar[float] = 0.05
    lasts: ClassVar[float] = 0.0

    class Options(Fault.Options, frozen=True):
        phases: tuple[Phase, ...] = ()

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        if choice.at or choice.every or choice.random or choice.overlap:
            raise UsageError("This fault strikes a `share` of the requests, so it has no schedule.")
        if choice.on:
            raise UsageError("This fault strikes a `share` of the requests, so it takes no `on`.")
        if not set(self.options.phases) <= set(self.phases):
            raise UsageError(f"phases: Choose from: {', '.join(self.phases)}.")

    def plan(self) -> SocketPlan:
        return SocketPlan(
            self.name,
            self.act,
            self.options.phases or self.phases,
            self.choice.share or self.share,
            float(self.choice.lasts or self.lasts),
        )


class ScheduledFault(Fault):
    """Fires at set times. Each firing gets an instance of its own."""

    # The server is lost, and the fault lasts until it serves again.
    lethal = False
    # A lethal fault that the server may also live through, for as long as it `lasts`.
    survivable = False
    # It is not lethal itself, but may take a server down.
    may_kill = False
    # It asks the server to stop, so what follows is no crash.
    orderly = False
    # The harm that any request may suffer while it lasts.
    excuses: tuple[Harm, ...] = ()
    # If it names workloads, only their requests are excused.
    excuses_only: ClassVar[tuple[str, ...]] = ()
    # Seconds between `inject` and `heal`, unless the scenario says otherwise.
    lasts: float = Duration(0)
    # It could take a server down, so a shared or remote one gets it only on request.
    disruptive = True
    # A bundle's requests hold its whole effect, so a replay does not fire it again.
    is_in_requests: ClassVar[bool] = False
    # What it strikes in a fleet: one replica, the connections to the router, or all replicas.
    in_a_fleet: ClassVar[Literal["replica", "router", "all"]] = "replica"
    # The user's own times for it reach past the end of the run.
    ends_with_the_run = False
    is_healed = False

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        if choice.share:
            raise UsageError("This fault has no `share`. Give it `at`, `every` or `random`.")

    def why_unavailable(self, reach: FaultContext) -> str | None:
        """What is missing for it to run, with the option that would supply it."""
        return None

    def aim(self, reach: FaultContext) -> str:
        """Called just before `inject`. Returns its subject, if its excuses hold for that alone."""
        return ""

    async def inject(self, reach: FaultContext) -> str:
        """Act, and return what was hit. Raises MissedError when there was nothing."""
        raise NotImplementedError

    async def hold(self, reach: FaultContext, seconds: float) -> None:
        """Lets a fault that is not lethal last."""
        await anyio.sleep(seconds)

    async def heal(self, reach: FaultContext) -> None:
        """Undo it. Called on every way out, even if `inject` did not finish."""


FAULTS: Registry[Fault] = Registry("fault", "chaos.faults", is_replaceable=True)
