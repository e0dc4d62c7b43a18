"""Saves where a hung server's processes stand, if py-spy is installed."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from chaos.monitors.processes import vital_processes
from chaos.target.server import Server
from chaos.util.text import Redactor

MAX_FILES = 10
_TIME_LIMIT = 15.0
_LONGEST_DUMP = 200_000


class StackSaver:
    def __init__(self, server: Server, folder: Path, redactor: Redactor) -> None:
        self._server = server
        self._folder = folder
        self._redactor = redactor

    async def save(self) -> str:
        """A sentence on where the stacks are, or on why there are none."""
        search = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        program, processes = shutil.which("py-spy", path=search), vital_processes(self._server)
        if not processes:
            return "With --pid and py-spy, the stacks of a hung server are saved."
        if program is None:
            return "With py-spy installed, the stacks of a hung server are saved."
        # Counted on disk, since other servers and earlier segments of the run save theirs here.
        saved = len(list(self._folder.glob("stacks-*.txt")))
        if saved >= MAX_FILES:
            return f"Stacks are saved for the first {MAX_FILES} hangs only."
        file = self._folder / f"stacks-{saved + 1}.txt"
        with suppress(OSError):
            file.touch(0o600)
        dumps = {name: await _dump(program, process.pid) for process, name in processes.items()}
        with suppress(OSError):
            text = "\n".join(f"== {name}\n{dump}" for name, (_, dump) in dumps.items())
            file.write_text(self._redactor.text(text))
        if any(worked for worked, _ in dumps.values()):
            return f"The stacks of its processes are in {file.name}."
        return f"py-spy could not read its stacks (it may need root); see {file.name}."


async def _dump(program: str, pid: int) -> tuple[bool, str]:
    # Without stopping the process: one that py-spy left stopped would be our own hang.
    argv = [program, "dump", "--nonblocking", "--pid", str(pid)]
    try:
        with anyio.fail_after(_TIME_LIMIT):
            done = await anyio.run_process(argv, check=False)
    except OSError as error:
        return False, f"py-spy failed: {error or 'it took too long'}\n"
    return not done.returncode, (done.stdout + done.stderr)[:_LONGEST_DUMP].decode(errors="replace")
