"""What a workload needs beside its requests: a process of its own, or another kind of run."""

import pkgutil
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from anyio.abc import TaskGroup
from msgspec import structs

from chaos import clock
from chaos.config.settings import Settings
from chaos.errors import UsageError
from chaos.events import Skipped
from chaos.run.load_link import LoadLink
from chaos.run.soak import Soak
from chaos.target.guardian import Guardian
from chaos.watch.recorder import Recorder
from chaos.workloads import WORKLOADS
from chaos.workloads.accompanied import Accompanied

MakeSoak = Callable[..., Soak]


class Companion:
    """A workload names its subclass in `Accompanied.companion`."""

    # What faults get to act on, through `FaultContext.find`.
    handle: object = None

    def __init__(self, recorder: Recorder, guardian: Guardian, parts: ExitStack) -> None:
        """Whatever goes into `parts` is closed when the run is over."""
        self.recorder = recorder
        self.guardian = guardian
        self.parts = parts

    def adapt(self, settings: Settings, options: Mapping[str, Any]) -> Settings:
        """May change the server's command. Raises UsageError if the workload can't run."""
        return settings

    def take_over(self, channel: socket.socket) -> MakeSoak | None:
        """To be the load in place of Locust, keep its end of the socket and return the course."""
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
        self, settings: Settings, recorder: Recorder, guardian: Guardian, parts: ExitStack
    ) -> None:
        self.settings = settings
        self._recorder = recorder
        self._members: list[Companion] = []
        self._skipped: dict[str, str] = {}
        for choice in settings.scenario.workloads:
            workload = WORKLOADS[choice.name]
            if issubclass(workload, Accompanied):
                member = pkgutil.resolve_name(workload.companion)(recorder, guardian, parts)
                try:
                    self.settings = member.adapt(self.settings, choice.options)
                    self._members.append(member)
                except UsageError as error:
                    self._skip(choice.name, str(error))

    @property
    def handles(self) -> tuple[object, ...]:
        return tuple(member.handle for member in self._members)

    def take_over(self, channel: socket.socket) -> MakeSoak | None:
        return next(filter(None, (member.take_over(channel) for member in self._members)), None)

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
        if self.settings.names_workloads or not others:
            raise UsageError(f"The workload {name} can't run. {reason}") from None
        self._skipped[name] = reason
        self.settings = replace(self.settings, scenario=structs.replace(scenario, workloads=others))
