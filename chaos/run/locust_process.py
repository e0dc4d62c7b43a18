"""The Locust that `vllm-chaos soak` starts."""

import os
import socket
import sys
from contextlib import closing
from pathlib import Path
from threading import Thread

import anyio

from chaos.config.settings import Settings
from chaos.store.log_copy import LogCopy
from chaos.target.child import Child
from chaos.target.guardian import Guardian

_LAST_WORDS_LIMIT = 5.0


class Locust(Child):
    """Its output reaches locust.log through us, since a plugin's traceback may hold a secret."""

    def __init__(
        self, channel: socket.socket, settings: Settings, folder: Path, guardian: Guardian
    ) -> None:
        """Takes over `channel`, Locust's end of the socket."""
        workforce = settings.workforce
        argv = [sys.executable, "-P", "-m", "chaos.load", str(channel.fileno())]
        if workforce.needs_master:
            argv += map(str, (workforce.local, workforce.remote, *workforce.address))
        omit_prompts = settings.options.omit_prompts
        log = LogCopy(folder / "locust.log", settings.redactor, omit_prompts=omit_prompts)
        source, sink = os.pipe()
        self._copier = Thread(target=_copy, args=(source, log), daemon=True)
        self._copier.start()
        with channel, os.fdopen(sink, "wb") as output:
            super().__init__(argv, guardian, output, pass_fds=[channel.fileno()])

    async def stop(self) -> None:
        await super().stop()
        await anyio.to_thread.run_sync(self._copier.join, _LAST_WORDS_LIMIT)


def _copy(source: int, log: LogCopy) -> None:
    with os.fdopen(source, "rb") as pipe, closing(log):
        while data := pipe.read1():
            log.write(data)
