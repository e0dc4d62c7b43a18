"""The tester's end of the probe: its directory, its environment, and a line to each process."""

import json
import os
import stat
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path
from shutil import rmtree
from typing import Any, Literal

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from chaos.core.options import Options
from chaos.probe.terms import DIRECTORY_VARIABLE, LONGEST_DIRECTORY, LONGEST_LINE
from chaos.target.guardian import Guardian, RunCommand
from chaos.target.serve_command import loading_plugin
from chaos.util.errors import UsageError

SITE = Path(__file__).resolve().parent.parent / "probe" / "site"
PLUGIN = "chaos_probe"
# A GPU worker is a worker too.
ProbeRole = Literal["api", "worker", "gpu-worker"]
_PATIENCE = 30.0
_BROKEN = (anyio.BrokenResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound, ValueError)


class ProbeError(Exception):
    """The probe refused an order, or did not answer."""


class ProbeLostError(ProbeError):
    """Its process is gone."""


class ProbeLine:
    """A connection to the probe in one process. Closing it undoes what was ordered over it."""

    def __init__(self, path: Path, stream: ByteStream) -> None:
        self.pid = path.stem.split("-")[-2]
        self._stream = stream
        self._replies = BufferedByteReceiveStream(stream)

    async def ask(self, order: str, *, patience: float = _PATIENCE, **fields: object) -> Any:
        try:
            with anyio.fail_after(patience):
                await self._stream.send(json.dumps({"order": order, **fields}).encode() + b"\n")
                reply = json.loads(await self._replies.receive_until(b"\n", LONGEST_LINE))
        except TimeoutError:
            raise ProbeError(f"The probe in pid {self.pid} did not answer.") from None
        except _BROKEN:
            raise ProbeLostError(f"The probe in pid {self.pid} is gone.") from None
        if "error" in reply:
            raise ProbeError(reply["error"])
        return reply["result"]


class Probe:
    def __init__(self, directory: Path, is_expected: bool) -> None:
        """`is_expected`: the user named the directory, so its silence is worth telling."""
        self.directory = directory
        self.is_expected = is_expected

    def sockets(self, role: ProbeRole) -> list[Path]:
        return sorted(self.directory.glob(f"*{role}-*-*.sock"))

    @property
    def is_under_ray(self) -> bool:
        return any(self.directory.glob("ray-*-*.sock"))

    @asynccontextmanager
    async def line(self, path: Path) -> AsyncIterator[ProbeLine]:
        try:
            stream = await anyio.connect_unix(path)
        except OSError as error:
            if isinstance(error, ConnectionRefusedError):
                with suppress(OSError):
                    if path.is_socket():
                        path.unlink()
            raise ProbeLostError(f"{path.name}: {error.strerror}.") from None
        async with stream:
            yield ProbeLine(path, stream)

    async def lines(self, role: ProbeRole, stack: AsyncExitStack) -> list[ProbeLine]:
        """To every living process with that role. `stack` closes them."""
        lines = []
        for path in self.sockets(role):
            with suppress(ProbeLostError):
                lines.append(await stack.enter_async_context(self.line(path)))
        return lines


def open_probe(
    options: Options, launches: bool, guardian: Guardian, parts: ExitStack
) -> Probe | None:
    if options.probe_dir is not None:
        if options.no_probe:
            raise UsageError("Pass either --probe-dir or --no-probe.")
        return Probe(private_directory(options.probe_dir), is_expected=True)
    if options.no_probe or not launches:
        return None
    is_roomy = len(os.fsencode(tempfile.gettempdir())) < LONGEST_DIRECTORY - 20
    directory = tempfile.mkdtemp(prefix="vllm-chaos-", dir=None if is_roomy else "/tmp")
    parts.callback(guardian.entrust(RunCommand(["rm", "-rf", "--", directory])))
    parts.callback(rmtree, directory, ignore_errors=True)
    return Probe(Path(directory), is_expected=False)


def private_directory(name: str) -> Path:
    """Made if it is missing. Whoever can enter it can take the server down."""
    directory = Path(name).absolute()
    if len(os.fsencode(directory)) > LONGEST_DIRECTORY:
        raise UsageError(
            f"The probe's directory {directory} is too long for a Unix socket: the limit is "
            f"{LONGEST_DIRECTORY} bytes."
        )
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.stat()
    except OSError as error:
        raise UsageError(f"Can't use {directory} for the probe: {error.strerror}.") from None
    if stat.S_IMODE(status.st_mode) & 0o077:
        raise UsageError(f"{directory} is open to other users. The probe needs its mode at 0700.")
    if os.geteuid() not in (0, status.st_uid):
        raise UsageError(f"{directory} belongs to another user, so its probe is out of reach.")
    return directory


def probe_environment(directory: Path, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that switch the probe on in any vLLM started with `env`."""
    return {DIRECTORY_VARIABLE: str(directory)} | loading_plugin(env, SITE, PLUGIN)
