"""The workers on the master's own host. One that dies is started again."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

import gevent
from gevent.pool import Group

from chaos.config.workers import Address, worker_command
from chaos.core.options import TOKEN_VARIABLE

# One that keeps dying at once is started less and less often.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0


@contextmanager
def local_workers(count: int, master: Address, token: str) -> Iterator[None]:
    keepers = Group()
    for _ in range(count):
        keepers.spawn(_keep, worker_command(master), os.environ | {TOKEN_VARIABLE: token})
    try:
        yield
    finally:
        keepers.kill()


def _keep(argv: list[str], env: dict[str, str]) -> None:
    pause = _SHORTEST_PAUSE
    while True:
        began = time.monotonic()
        with subprocess.Popen(argv, env=env) as process:
            try:
                process.wait()
            finally:
                process.kill()
        lived_long = time.monotonic() - began > _LONGEST_PAUSE
        pause = _SHORTEST_PAUSE if lived_long else min(2 * pause, _LONGEST_PAUSE)
        gevent.sleep(pause)
