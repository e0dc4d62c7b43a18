"""Short soaks, and mocks for them to attach to."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from chaos.target.processes import is_alive
from tests.harness import mock_command, soak, wait_until

QUICK = ("--users", "4", "--seed", "1", "--duration", "2s")
# Short enough to wait for, and long enough for a sound mock on a busy machine.
IMPATIENT = ("--stall-timeout", "3s")


def launch(cwd, *args, defects=(), options=()):
    planted = [word for defect in defects for word in ("--defect", defect)]
    return soak(cwd, *QUICK, *args, "--", *mock_command(*planted, *options))


def family_of(run):
    return psutil.Process(run.process.pid).children(recursive=True)


def survivors(family):
    return [process for process in family if is_alive(process)]


def deaths(run):
    """Injected, and unplanned."""
    totals = run.totals
    return totals["injected_deaths"], totals["engine_deaths"] - totals["injected_deaths"]


def in_shell(script):
    """A launch command that is a script, in which `mock` runs the mock."""
    mock = f'mock() {{ exec "{sys.executable}" -m chaos.mock --token-interval 2ms "$@"; }}'
    return ["sh", "-c", f"{mock}; {script}", "sh", "--port", "{port}"]


@dataclass
class Attachable:
    process: subprocess.Popen
    url: str
    log: Path

    def options(self, means):
        extra = {"url": [], "log": ["--server-log", self.log], "pid": ["--pid", self.process.pid]}
        return ["--url", self.url, *extra[means]]


@contextmanager
def attachable(folder, *options):
    log = folder / "mock.log"
    command = [word.replace("{port}", "0") for word in mock_command("--access-log", *options)]
    env = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (
        log.open("ab") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env) as process,
    ):
        try:
            wait_until(lambda: "\n" in log.read_text(), what="the mock's first line")
            yield Attachable(process, log.read_text().splitlines()[0].split()[-1], log)
        finally:
            process.kill()
