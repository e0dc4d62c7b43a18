"""Runs the product as a user does: as commands, against servers that the test starts."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from resource import RLIMIT_NOFILE, getrlimit, setrlimit

import psutil

ROOT = Path(__file__).parent.parent
CLI = [sys.executable, "-m", "chaos"]
LOCUST = [sys.executable, "-m", "locust"]


def mock_command(*options):
    """For `soak -- ...`."""
    return [
        sys.executable,
        "-m",
        "chaos.mock",
        "--port",
        "{port}",
        "--token-interval",
        "2ms",
        *options,
    ]


def wait_until(condition, timeout=60, what="the condition"):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what} did not hold within {timeout} s"
        time.sleep(0.05)
    return result


@contextmanager
def no_files_left():
    before = getrlimit(RLIMIT_NOFILE)
    setrlimit(RLIMIT_NOFILE, (3, before[1]))
    try:
        yield
    finally:
        setrlimit(RLIMIT_NOFILE, before)


def clean_env(**extra):
    keys = ("VLLM_API_KEY", "OPENAI_API_KEY")
    return {name: value for name, value in os.environ.items() if name not in keys} | extra


@dataclass
class Run:
    process: subprocess.Popen
    folder: Path
    output_file: Path

    @property
    def output(self):
        return self.output_file.read_text(errors="replace")

    @property
    def status(self):
        return self.process.returncode

    @property
    def verdict(self):
        return json.loads((self.folder / "verdict.json").read_text())

    @property
    def files(self):
        return [path for path in self.folder.rglob("*") if path.is_file()]

    @property
    def totals(self):
        return self.verdict["totals"]

    def signatures(self, severity=None):
        findings = self.verdict["findings"]
        return {f["signature"] for f in findings if severity in (None, f["severity"])}

    def wait_for(self, text, timeout=60):
        wait_until(lambda: text in self.output or self.process.poll() is not None, timeout, text)
        assert text in self.output, self.output

    def finish(self, timeout=120):
        self.process.wait(timeout)
        assert "Traceback" not in self.output, self.output
        return self


@contextmanager
def started(argv, cwd, env=None):
    """A command whose run folder is `cwd/run`. Nothing that it started outlives the block."""
    output_file = cwd / "output.txt"
    with output_file.open("wb") as output:
        process = subprocess.Popen(
            [str(word) for word in argv],
            cwd=cwd,
            env=env or clean_env(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    run = Run(process, cwd / "run", output_file)
    try:
        yield run
    finally:
        if process.poll() is None:
            print(run.output)
            _stop(process)


def _stop(process):
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGTERM)
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    for member in family:
        if member.is_running():
            member.kill()


def soaking(cwd, *args, env=None):
    return started([*CLI, "soak", "--out", "run", "--metrics-port", "0", *args], cwd, env)


def soak(cwd, *args, env=None, timeout=120):
    with soaking(cwd, *args, env=env) as run:
        return run.finish(timeout)
