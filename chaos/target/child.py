"""A process that we start, and that ends with us even if we are killed."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import anyio
import psutil

from chaos.target.guardian import Guardian, StopSession
from chaos.target.processes import ProcessTree, birth
from chaos.util.errors import UsageError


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
        self._watch(self._process.pid, guardian)

    def _watch(self, pid: int, guardian: Guardian) -> None:
        self.tree = ProcessTree(pid)
        self._stop = StopSession(pid, birth(pid))
        self._withdraw = guardian.entrust(self._stop)

    @property
    def exit_status(self) -> int | None:
        """Negative for a signal, and None while it runs."""
        return self._poll()

    def _poll(self) -> int | None:
        return self._process.poll()

    async def stop(self) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._stop.carry_out)
        # Orphans that had left the session.
        for straggler in self.tree.members():
            with suppress(psutil.Error):
                straggler.kill()
        self._poll()
        self.release()

    def release(self) -> None:
        """Whatever it has left running may outlive us."""
        self._withdraw()


class ForkedChild(Child):
    """One that the fork server made. It is our child all the same, in a session of its own."""

    def __init__(self, pid: int, guardian: Guardian) -> None:
        self._status: int | None = None
        self._watch(pid, guardian)

    def _poll(self) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self.tree.root.pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status
