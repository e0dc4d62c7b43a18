"""On a worker: takes part in the master's runs, and stops sending when the master falls silent."""

import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import gevent
from locust.exception import RPCError
from locust.rpc import Message
from locust.runners import WorkerRunner
from msgspec.structs import replace

from chaos import __version__, wire
from chaos.evaluate.verdict import BAD_USAGE
from chaos.load.cluster import END, HELLO, REFUSAL, REPORT, WELCOME, WORD
from chaos.load.link import logger
from chaos.load.sender import Sender
from chaos.target.address import is_local
from chaos.util.errors import UsageError
from chaos.util.plugins import describe
from chaos.util.text import printable

_TICK = 0.25
# Seconds without the master's heartbeat. Ticks count them, so that our own pauses do not.
LEASE = 4.0


class Worker:
    def __init__(
        self,
        runner: WorkerRunner,
        token: str,
        patience: float,
        on_sender: Callable[[Sender | None], None],
    ) -> None:
        """It quits when the master has been silent for `patience` seconds."""
        self.has_lost_master = False
        self._runner = runner
        self._hello = {"version": __version__, "token": token}
        self._on_sender = on_sender
        self._sender: Sender | None = None
        self._inbox = wire.load_inbox()
        self._files: dict[str, bytes] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._silent_for = 0.0
        runner.register_message(WELCOME, self._on_welcome)
        runner.register_message(REFUSAL, lambda msg, **_: self._refuse(msg.data))
        runner.register_message(WORD, self._on_word)
        runner.register_message(END, lambda **_: self._set_sender(None))
        events: Any = runner.environment.events
        events.heartbeat_received.add_listener(self._on_heartbeat)
        events.quitting.add_listener(self._on_quit)
        runner.start_worker = partial(self._start_users, runner.start_worker)  # type: ignore[method-assign]
        runner.greenlet.spawn(self._watch_master, patience)

    def _start_users(self, start: Callable[..., None], counts: dict[str, int]) -> None:
        """The plan decides what users send, so the master's classes need not be known here."""
        known = self._runner.user_classes_by_name
        start(counts if counts.keys() <= known.keys() else {min(known): sum(counts.values())})

    def _on_heartbeat(self, **_: object) -> None:
        self._silent_for = 0.0
        # Locust compares both with the system's clock, which may step.
        self._runner.last_heartbeat_timestamp = None
        self._runner.last_received_spawn_timestamp = 0

    def _watch_master(self, patience: float) -> None:
        while self._silent_for < patience:
            if self._sender:
                self._sender.hold(self._silent_for > LEASE)
            elif self._silent_for <= LEASE:
                self._tell(HELLO, self._hello)
            gevent.sleep(_TICK)
            self._silent_for += _TICK
        logger.error("The master has been silent for %g s.", patience)
        self.has_lost_master = True
        gevent.spawn(self._runner.quit)

    def _on_welcome(self, msg: Message, **_: object) -> None:
        self._files = msg.data
        self._set_sender(Sender(self._runner.environment, self._report, self._runner.worker_index))

    def _on_word(self, msg: Message, **_: object) -> None:
        for message in self._inbox.feed(msg.data):
            try:
                if isinstance(message, wire.Plan):
                    message = self._for_this_host(message)
                if self._sender:
                    self._sender.obey(message)
            except Exception as error:
                reason = str(error) if isinstance(error, UsageError) else describe(error)
                self._report(wire.Crashed(printable(f"on a worker: {reason}")))
                self._refuse(reason)

    def _for_this_host(self, plan: wire.Plan) -> wire.Plan:
        endpoint = plan.endpoint
        if is_local(endpoint.url) and not _is_this_host(self._runner.master_host):
            raise UsageError(
                f"{endpoint.url} leads nowhere from another host. Give the soak a --url "
                "that its workers can reach."
            )
        ca_file = endpoint.ca_file and self._copy_of(endpoint.ca_file)
        plugins = list(map(self._copy_of, plan.plugins))
        return replace(plan, endpoint=replace(endpoint, ca_file=ca_file), plugins=plugins)

    def _copy_of(self, name: str) -> str:
        if (content := self._files.get(name)) is None:
            return name
        with suppress(OSError):
            if Path(name).read_bytes() == content:
                return name
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="vllm-chaos-")
        path = Path(self._folder.name, f"{sha256(content).hexdigest()[:8]}-{Path(name).name}")
        path.write_bytes(content)
        return str(path)

    def _set_sender(self, sender: Sender | None) -> None:
        if self._sender:
            self._sender.close()
        self._sender = sender
        self._on_sender(sender)

    def _refuse(self, reason: str) -> None:
        if self._runner.environment.process_exit_code != BAD_USAGE:
            logger.error("This worker can't take part. %s", printable(reason))
            self._runner.environment.process_exit_code = BAD_USAGE
            gevent.spawn(self._runner.quit)

    def _on_quit(self, **_: object) -> None:
        """Before Locust takes its leave, so that no request goes unaccounted."""
        if sender := self._sender:
            sender.hold(True)
            gevent.sleep(_TICK / 5)
            sender.report()
        self._set_sender(None)
        if self._folder:
            self._folder.cleanup()

    def _report(self, message: wire.Message) -> None:
        message.worker = self._runner.worker_index
        self._tell(REPORT, wire.encode(message))

    def _tell(self, kind: str, data: Any) -> None:
        with suppress(RPCError):
            self._runner.send_message(kind, data)


def _is_this_host(host: str) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host.strip("[]"), 0), family=family).close()
    except OSError:
        return False
    return True
