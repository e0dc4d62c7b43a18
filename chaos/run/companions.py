"""What a workload needs beside its requests: a process of its own, or another kind of target."""

import pkgutil
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from anyio.abc import TaskGroup
from msgspec import structs

from chaos.config.settings import Settings
from chaos.events import Skipped
from chaos.monitors.recorder import Recorder
from chaos.run.load_link import LoadLink
from chaos.run.targets import AttachedTarget, LaunchedTarget, Target
from chaos.target.guardian import Guardian
from chaos.util import clock
from chaos.util.errors import UsageError
from chaos.workloads import WORKLOADS
from chaos.workloads.accompanied import Accompanied


class CompanionSetup(NamedTuple):
    settings: Settings
    # Those of the workload.
    options: Mapping[str, Any]
    recorder: Recorder
    guardian: Guardian
    # Closed after the run.
    resources: ExitStack


class Companion:
    """A workload names its subclass in `Accompanied.companion`."""

    # What faults get to act on, through `FaultContext.find`.
    handle: object = None

    def __init__(self, setup: CompanionSetup) -> None:
        """Raises UsageError if the workload can't run."""
        # As the run is to use them: a subclass may change the server's command.
        self.settings = setup.settings

    def target(self, settings: Settings, locust_end: socket.socket) -> Target | None:
        """One that brings its own load, which then has Locust's end of the socket."""
        return None

    async def start(self, background: TaskGroup, link: LoadLink) -> None:
        """Called before the server starts."""

    async def settle(self) -> None:
        """Called when the load has ended in good order, with the server still up."""

    async def stop(self) -> None:
        """Called on every way out, once the server has stopped."""


class Companions:
    """Those of a run's workloads. One that can't run is skipped, unless the user named it."""

    def __init__(
        self, settings: Settings, recorder: Recorder, guardian: Guardian, resources: ExitStack
    ) -> None:
        self.settings = settings
        self._recorder = recorder
        self._guardian = guardian
        self._resources = resources
        self._members: list[Companion] = []
        self._skipped: dict[str, str] = {}
        for choice in settings.scenario.workloads:
            workload = WORKLOADS[choice.name]
            if issubclass(workload, Accompanied) and settings.role:
                self._skip(choice.name, "It takes one server, and this is a fleet.")
            elif issubclass(workload, Accompanied):
                kind: type[Companion] = pkgutil.resolve_name(workload.companion)
                setup = CompanionSetup(self.settings, choice.options, recorder, guardian, resources)
                try:
                    member = kind(setup)
                    self.settings = member.settings
                    self._members.append(member)
                except UsageError as error:
                    self._skip(choice.name, str(error))

    @property
    def handles(self) -> tuple[object, ...]:
        return tuple(member.handle for member in self._members)

    def target(self, locust_end: socket.socket | None) -> Target:
        for member in self._members:
            if locust_end and (target := member.target(self.settings, locust_end)):
                return target
        kind = LaunchedTarget if self.settings.command else AttachedTarget
        return kind(self.settings, self._guardian, self._resources)

    async def start(self, background: TaskGroup, link: LoadLink) -> None:
        for name, reason in self._skipped.items():
            self._recorder.record(Skipped(clock.now(), "workload", name, reason))
        for member in self._members:
            await member.start(background, link)

    async def settle(self) -> None:
        for member in self._members:
            await member.settle()

    async def stop(self) -> None:
        for member in self._members:
            await member.stop()

    def _skip(self, name: str, reason: str) -> None:
        scenario = self.settings.scenario
        others = [choice for choice in scenario.workloads if choice.name != name]
        if self.settings.names("workload", name) or not others:
            raise UsageError(f"The workload {name} can't run. {reason}") from None
        self._skipped[name] = reason
        self.settings = replace(self.settings, scenario=structs.replace(scenario, workloads=others))
