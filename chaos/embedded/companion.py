"""Launches the driver in place of the server, for the threads workload."""

import socket
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from anyio.abc import TaskGroup
from msgspec import structs

from chaos import clock
from chaos.config.settings import Settings
from chaos.embedded.course import EmbeddedSoak
from chaos.embedded.load import EmbeddedLoad
from chaos.errors import UsageError
from chaos.events import Skipped
from chaos.faults import FAULTS
from chaos.faults.signals import LethalSignal
from chaos.run.companions import Companion, MakeSoak
from chaos.run.load_link import LoadLink
from chaos.sections import convert
from chaos.target.guardian import RunCommand
from chaos.target.serve_command import python_of, split_serve
from chaos.workloads.threads import Threads

DRIVER = Path(__file__).with_name("driver.py")
_NO_FAULT = "An embedded engine takes only faults that kill EngineCore or a worker."


class EngineCompanion(Companion):
    def adapt(self, settings: Settings, options: Mapping[str, Any]) -> Settings:
        _require_own_engine(settings)
        python, serve_args = _take_apart(settings)
        scenario = settings.scenario
        self._options = options
        self._unfit = list(dict.fromkeys(c.name for c in scenario.faults if not _fits(c.name)))
        if self._unfit and settings.names_faults:
            raise UsageError(f"{_NO_FAULT} Leave out {', '.join(self._unfit)}.")
        faults = [choice for choice in scenario.faults if _fits(choice.name)]
        loops = convert(options, Threads.Options).loops
        return replace(
            settings,
            command=[*python, str(DRIVER), self._listen(), loops, *serve_args],
            scenario=structs.replace(scenario, faults=faults),
        )

    def take_over(self, channel: socket.socket) -> MakeSoak:
        self.parts.enter_context(channel)
        load = EmbeddedLoad(self._listener, channel, self._options, self.recorder)
        return partial(EmbeddedSoak, load)

    async def start(self, background: TaskGroup, link: LoadLink) -> None:
        for name in self._unfit:
            self.recorder.record(Skipped(clock.now(), "fault", name, _NO_FAULT))

    def _listen(self) -> str:
        """In a folder that only this user can enter."""
        try:
            folder = self.parts.enter_context(tempfile.TemporaryDirectory(prefix="vllm-chaos-"))
            self.parts.callback(self.guardian.entrust(RunCommand(["rm", "-r", folder])))
            self._listener = self.parts.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(path := f"{folder}/driver")
            self._listener.listen()
        except OSError as error:
            raise UsageError(f"It needs a socket in TMPDIR: {error}.") from None
        return path


def _require_own_engine(settings: Settings) -> None:
    scenario = settings.scenario
    if settings.options.url or not settings.command:
        raise UsageError(
            "It builds the engine inside its own process, so a server at a URL is of no use to it. "
            "In place of --url, pass --standin, --emulator or `-- vllm serve MODEL ...`."
        )
    if others := [choice.name for choice in scenario.workloads if choice.name != Threads.name]:
        raise UsageError(
            "It builds an engine with no HTTP server, and a GPU has no room for a second one. "
            f"Make two runs: --workloads threads, and --workloads {','.join(others)}."
        )
    if scenario.rate or any(stage.rate for stage in scenario.stages):
        raise UsageError("Its threads wait for their calls, so it takes --users and no rate.")


def _take_apart(settings: Settings) -> tuple[list[str], list[str]]:
    """vLLM's Python, and the model and options."""
    parts = split_serve(settings.command)
    python = python_of(parts[0], settings.env.get("PATH")) if parts else None
    if not (parts and python):
        raise UsageError(
            f"It must run in vLLM's Python, which can't be told from `{settings.command[0]}`. "
            "Launch an installed `vllm serve ...`, or `PYTHON -m vllm.entrypoints.cli.main "
            "serve ...`."
        )
    return python, parts[1]


def _fits(fault: str) -> bool:
    kind = FAULTS[fault]
    return issubclass(kind, LethalSignal) and kind.role != "api"
