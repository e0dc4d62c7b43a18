"""Launches the engine's host in place of the server, for the threads workload."""

import socket
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from anyio.abc import TaskGroup
from msgspec import structs

from chaos.config.settings import Settings
from chaos.core.sections import convert
from chaos.embedded.load import EmbeddedLoad
from chaos.embedded.target import EmbeddedTarget
from chaos.events import Skipped
from chaos.faults import FAULTS
from chaos.faults.signals import LethalSignal
from chaos.run.companions import Companion, CompanionSetup
from chaos.run.load_link import LoadLink
from chaos.target.guardian import Guardian, RunCommand
from chaos.target.serve_command import python_of, split_serve
from chaos.util import clock
from chaos.util.errors import UsageError
from chaos.workloads.threads import Threads

ENGINE_HOST = Path(__file__).with_name("engine_host.py")
_NO_FAULT = "An embedded engine takes only faults that kill EngineCore or a worker."


class EngineCompanion(Companion):
    def __init__(self, setup: CompanionSetup) -> None:
        settings = setup.settings
        _require_own_engine(settings)
        python, serve_args = _take_apart(settings)
        scenario = settings.scenario
        self._unsupported = list(
            dict.fromkeys(c.name for c in scenario.faults if not _is_supported(c.name))
        )
        if named := [name for name in self._unsupported if settings.names("fault", name)]:
            raise UsageError(f"{_NO_FAULT} Leave out {', '.join(named)}.")
        faults = [choice for choice in scenario.faults if _is_supported(choice.name)]
        loops = convert(setup.options, Threads.Options).loops
        self._setup = setup
        self._listener = _listen(setup.guardian, setup.resources)
        self._load: EmbeddedLoad | None = None
        self.settings = replace(
            settings,
            command=[*python, str(ENGINE_HOST), self._listener.getsockname(), loops, *serve_args],
            scenario=structs.replace(scenario, faults=faults),
        )

    def target(self, settings: Settings, locust_end: socket.socket) -> EmbeddedTarget:
        setup = self._setup
        self._load = EmbeddedLoad(self._listener, locust_end, setup.options, setup.recorder)
        return EmbeddedTarget(settings, setup.guardian, setup.resources, self._load)

    async def start(self, background: TaskGroup, link: LoadLink) -> None:
        for name in self._unsupported:
            self._setup.recorder.record(Skipped(clock.now(), "fault", name, _NO_FAULT))
        if self._load:
            background.start_soon(self._load.run)


def _listen(guardian: Guardian, resources: ExitStack) -> socket.socket:
    """In a folder that only this user can enter."""
    try:
        folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="vllm-chaos-"))
        resources.callback(guardian.entrust(RunCommand(["rm", "-r", folder])))
        listener = resources.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(f"{folder}/host")
        listener.listen()
    except OSError as error:
        raise UsageError(f"It needs a socket in TMPDIR: {error}.") from None
    return listener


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


def _is_supported(fault: str) -> bool:
    kind = FAULTS[fault]
    return issubclass(kind, LethalSignal) and kind.role != "api"
