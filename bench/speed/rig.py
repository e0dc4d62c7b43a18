"""A client and a mock of its own, and the readings taken of them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from chaos.monitors.metrics import parse_metrics
from chaos.target.address import free_port

ROOT = Path(__file__).parents[2]
_ENVIRONMENT = {
    "PYTHONPATH": str(ROOT),
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_USE_RUST_BENCH": "0",
    "DO_NOT_TRACK": "1",
}
_PATIENCE = 240


class BenchError(Exception):
    pass


@dataclass
class Mock:
    url: str
    pid: int
    log: Path
    client: httpx.Client

    def sample(self):
        return parse_metrics(self.client.get(f"{self.url}/metrics").content, 0)


@dataclass
class Window:
    """What a client's processes did between two readings."""

    seconds: float
    chunks: float
    # By process, the client's first one first.
    cpu_seconds: list[float]
    wakeups: int
    megabytes: float
    streams: float
    # The share of the machine's cores that anything used.
    machine_busy: float

    @property
    def microseconds(self):
        return 1e6 * sum(self.cpu_seconds) / self.chunks


@contextmanager
def running(argv, log):
    with log.open("wb") as output:
        process = psutil.Popen(
            [str(word) for word in argv],
            cwd=log.parent,
            env=os.environ | _ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
            with suppress(psutil.TimeoutExpired):
                process.wait(30)
        if process.is_running():
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def mock_server(folder, interval, module="chaos.mock"):
    port, log = free_port(), folder / "mock.log"
    argv = [sys.executable, "-m", module, "--port", port, "--token-interval", f"{interval}s"]
    with running(argv, log) as process, httpx.Client(trust_env=False, timeout=30) as client:
        mock = Mock(f"http://127.0.0.1:{port}", process.pid, log, client)

        def is_up():
            with suppress(httpx.TransportError):
                return mock.sample()

        await_(is_up, process, log)
        yield mock


def await_(condition, process, log):
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            said = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
            raise BenchError(f"{log.stem} ended early or never got going:\n{said}")
        time.sleep(0.1)


def measure(process, log, mock, streams, warm_up, seconds):
    """The difference between two readings, which leaves the client's start and end out."""
    await_(lambda: mock.sample().running > 0.9 * streams, process, log)
    time.sleep(warm_up)
    family = [process, *process.children(recursive=True)]
    psutil.cpu_percent()
    before, slept_before = _reading(family, mock), _sleeps(family)
    time.sleep(seconds)
    if process.poll() is not None:
        await_(lambda: False, process, log)
    elapsed, chunks, *cpu = map(float.__sub__, _reading(family, mock), before)
    # By thread, since one that has ended meanwhile takes its count with it.
    wakeups = sum(n - slept_before.get(thread, 0) for thread, n in _sleeps(family).items())
    return Window(
        seconds=elapsed,
        chunks=chunks,
        cpu_seconds=cpu,
        wakeups=wakeups,
        megabytes=sum(member.memory_info().rss for member in family) / 1e6,
        streams=mock.sample().running,
        machine_busy=psutil.cpu_percent() / 100,
    )


def _reading(family, mock):
    tokens = mock.sample().generated_tokens
    return [time.monotonic(), float(tokens), *(_cpu_seconds(member.pid) for member in family)]


def _sleeps(family):
    counts = {}
    for thread in (thread for member in family for thread in member.threads()):
        with suppress(psutil.NoSuchProcess):
            counts[thread.id] = psutil.Process(thread.id).num_ctx_switches().voluntary
    return counts


def _cpu_seconds(pid):
    """By the clock that clock_getcpuclockid gives. /proc rounds to 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)
