"""A small process that undoes what the controller could not, because it was killed.

It reads duties and their withdrawals from standard input, and carries out at end of input those
that still stand.
"""

import os
import signal
import ssl
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import msgspec
import psutil

from chaos.target.processes import birth, is_alive

STOP_GRACE = 10.0


class Duty(msgspec.Struct, tag=True):
    def carry_out(self) -> None:
        raise NotImplementedError


class SendSignal(Duty):
    pid: int
    # What `birth` gave.
    started: float
    number: int

    def carry_out(self) -> None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if birth(self.pid) == self.started:
                process.send_signal(self.number)


class RunCommand(Duty):
    argv: list[str]
    variables: dict[str, str] = {}

    def carry_out(self) -> None:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                self.argv,
                env=os.environ | self.variables,
                stdin=subprocess.DEVNULL,
                timeout=60,
                check=False,
            )


class Post(msgspec.Struct, frozen=True):
    path: str
    body: dict[str, str] = {}


class SendPosts(Duty):
    """Undoes an operator's action. The API key gets here through a pipe, and is in no file."""

    url: str
    posts: list[Post]
    headers: dict[str, str] = {}
    insecure: bool = False
    ca_file: str | None = None

    def carry_out(self) -> None:
        import httpx  # Most guardians never need it.

        for post in self.posts:
            with suppress(httpx.RequestError, OSError):
                httpx.post(
                    self.url + post.path,
                    json=post.body,
                    headers=httpx.Headers(self.headers, encoding="utf-8"),
                    verify=not self.insecure and ssl.create_default_context(cafile=self.ca_file),
                    timeout=60,
                    trust_env=False,
                )


class StopSession(Duty):
    """Ends a process that we started in a session of its own, and all that it started."""

    pid: int
    started: float

    def carry_out(self) -> None:
        members = self._members()
        leaders = [process for process in members if process.pid == self.pid] or members
        _signal_all(members, signal.SIGCONT)
        _signal_all(leaders, signal.SIGTERM)
        _wait_for(leaders, STOP_GRACE)
        members = list({*members, *self._members()})
        _signal_all(members, signal.SIGTERM)
        _wait_for(members, 1)
        _signal_all(members, signal.SIGKILL)
        _wait_for(members, STOP_GRACE)

    def _members(self) -> list[psutil.Process]:
        members = set()
        with suppress(psutil.Error):
            leader = psutil.Process(self.pid)
            if birth(self.pid) != self.started:
                return []
            members.update(leader.children(recursive=True))
        for process in psutil.process_iter():
            with suppress(OSError):
                if os.getsid(process.pid) == self.pid:
                    members.add(process)
        return list(members)


def _signal_all(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _wait_for(processes: list[psutil.Process], seconds: float) -> None:
    # Not psutil.wait_procs, which would reap a child and take its exit status from the owner.
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


Note = tuple[int, SendSignal | RunCommand | SendPosts | StopSession | None]


class Guardian:
    """The controller's handle on its guardian."""

    def __init__(self) -> None:
        self._numbers = count()
        self._standing: dict[int, Duty] = {}
        self._start()

    def revive(self) -> None:
        """If it was killed, another takes over its duties."""
        if self._process.poll() is not None:
            self.close()
            self._start()
            for number, duty in list(self._standing.items()):
                self._tell(number, duty)

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def entrust(self, duty: Duty) -> Callable[[], None]:
        """Returns the function that withdraws the duty."""
        if type(duty) not in (SendSignal, RunCommand, SendPosts, StopSession):
            # The guardian could not read it, and nothing would be undone.
            raise TypeError(f"The guardian takes a RunCommand, not a {type(duty).__name__}")
        number = next(self._numbers)
        self._tell(number, duty)
        return lambda: self._tell(number, None)

    def close(self) -> None:
        self._process.communicate()

    def _tell(self, number: int, duty: Duty | None) -> None:
        assert self._process.stdin is not None
        if duty:
            self._standing[number] = duty
        else:
            self._standing.pop(number, None)
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode((number, duty)) + b"\n")


def _guard() -> None:
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, lambda *_: None)
    duties: dict[int, Duty] = {}
    for line in sys.stdin.buffer:
        with suppress(msgspec.DecodeError):
            number, duty = msgspec.json.decode(line, type=Note)
            if duty:
                duties[number] = duty
            else:
                duties.pop(number, None)
    # Newest first, but a frozen process does not wait for a slow command.
    newest_first = list(duties.values())[::-1]
    for standing in sorted(newest_first, key=lambda duty: not isinstance(duty, SendSignal)):
        standing.carry_out()


if __name__ == "__main__":
    _guard()
