"""Samples the probe in every API server."""

from contextlib import AsyncExitStack, suppress
from pathlib import Path

import anyio
import msgspec

from chaos.events import ProbeSample
from chaos.monitors.recorder import Recorder
from chaos.target.probe import Probe, ProbeError
from chaos.target.server import Server
from chaos.util import clock

_INTERVAL, _PATIENCE = 1.0, 2.0
# While nothing escapes and no loop lags, the journal gets one sample in this time.
_QUIET_INTERVAL, _NOTABLE_LAG = 10.0, 0.5
_NOT_IN_RUST = (
    "The Rust frontend has no Python tasks or event loop, so only its workers are probed."
)


class ProbeStatus(msgspec.Struct):
    tasks: int = 0
    lag: float = 0.0
    injected: int = 0
    unplanned: int = 0
    last_escape: str = ""


class ProbeMonitor:
    def __init__(self, probe: Probe, recorder: Recorder, server: Server | None = None) -> None:
        self._server = server
        self._probe = probe
        self._recorder = recorder
        self._known: dict[Path, ProbeStatus] = {}
        self._is_first_look = True
        self._is_rust: bool | None = None
        self._lag = self._recorded_at = 0.0

    async def run(self) -> None:
        while True:
            if self._recorder.history.is_serving:
                await self.look()
            await anyio.sleep(_INTERVAL)

    async def look(self) -> None:
        paths, sample = self._probe.sockets("api"), ProbeSample(clock.now())
        if self._known.keys() - paths:
            # A restart. Connecting removes the sockets that the old workers left behind.
            async with AsyncExitStack() as stack:
                await self._probe.lines("worker", stack)
            self._known = {path: self._known[path] for path in paths if path in self._known}
        answers = 0
        for path in paths:
            with suppress(ProbeError, msgspec.ValidationError):
                async with self._probe.line(path) as line:
                    status = msgspec.convert(
                        await line.ask("status", patience=_PATIENCE), ProbeStatus
                    )
                self._add(sample, path, status)
                answers += 1
        self._is_first_look = False
        if answers:
            self._recorder.note_source("probe", True)
            self._record(sample)
        elif self._has_rust_frontend():
            self._recorder.note_source("probe", False, _NOT_IN_RUST)
        elif self._probe.is_expected and not self._recorder.history.faults.open:
            why = f"No API server answers in {self._probe.directory}. See `vllm-chaos probe-env`."
            self._recorder.note_source("probe", False, why)

    def _has_rust_frontend(self) -> bool:
        tree = self._server and self._server.tree
        if self._is_rust is None:  # Finding out reads all of /proc.
            self._is_rust = bool(tree and tree.has_rust_frontend)
        return self._is_rust

    def _add(self, sample: ProbeSample, path: Path, status: ProbeStatus) -> None:
        # What happened before the run is not the run's.
        before = self._known.get(path, status if self._is_first_look else ProbeStatus())
        self._known[path] = status
        sample.tasks += status.tasks
        sample.injected += status.injected - before.injected
        if status.unplanned > before.unplanned:
            sample.unplanned += status.unplanned - before.unplanned
            sample.last_escape = status.last_escape
        if not self._is_first_look:
            self._lag = max(self._lag, status.lag)

    def _record(self, sample: ProbeSample) -> None:
        is_notable = sample.injected or sample.unplanned or self._lag > _NOTABLE_LAG
        if is_notable or sample.at - self._recorded_at >= _QUIET_INTERVAL:
            sample.lag, self._lag, self._recorded_at = round(self._lag, 4), 0.0, sample.at
            self._recorder.record(sample)
