"""A process that we start, and that ends with us even if we are killed."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import anyio
import psutil

from chaos.errors import UsageError
from chaos.target.guardian import Guardian, StopSession
from chaos.target.processes import ProcessTree, birth


def can_run(argv: Sequence[str]) -> bool:
    return bool(argv) and not any("\0" in word for word in argv) and bool(shutil.which(argv[0]))


class Child:
    def __init__(
        self,
        argv: Sequence[str],
        guardian: Guardian,
        output: int | IO[bytes],
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        try:
            # Its own session keeps the terminal's Ctrl-C and hang-up away from it.
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"Can't run {argv[0]}: {error.strerror}.") from None
        self.tree = ProcessTree(self._process.pid)
        self._stop = StopSession(self._process.pid, birth(self._process.pid))
        self._withdraw = guardian.entrust(self._stop)

    @property
    def exit_status(self) -> int | None:
        """Negative for a signal, and None while it runs."""
        return self._process.poll()

    async def stop(self) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._stop.carry_out)
        # Orphans that had left the session.
        for straggler in self.tree.members():
            with suppress(psutil.Error):
                straggler.kill()
        self._process.poll()
        self.release()

    def release(self) -> None:
        """Whatever it has left running may outlive us."""
        self._withdraw()
