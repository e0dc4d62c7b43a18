"""On the master: passes messages between the controller and the workers, and says who is there."""

import time
from collections.abc import Callable
from contextlib import suppress
from hmac import compare_digest
from math import inf
from pathlib import Path
from typing import Any

import gevent
from locust.rpc import Message
from locust.runners import STATE_MISSING, MasterRunner
from msgspec.structs import replace

from chaos import __version__, wire
from chaos.core.options import TOKEN_VARIABLE
from chaos.load.cluster import END, HELLO, REFUSAL, REPORT, WELCOME, WORD
from chaos.load.cluster.master import PatientMaster
from chaos.load.link import Link
from chaos.load.table import trim
from chaos.util.text import printable, shorten

_TICK = 0.25


class Relay:
    """It serves one run after another."""

    def __init__(self, runner: MasterRunner, token: str) -> None:
        self.master = PatientMaster.adopt(runner)
        self._token = token
        self._link: Link | None = None
        self._plans: dict[int, wire.Plan] = {}
        # Locust's ids of the workers that may take part, and of those that do by their number.
        self._eligible: set[str] = set()
        self._admitted: dict[int, str] = {}
        self._workers: wire.WorkerList | None = None
        runner.register_message(HELLO, self._on_hello)
        runner.register_message(REPORT, self._on_report)
        for chore in (self._list_workers, self.master.rebalance):
            runner.greenlet.spawn(_repeat, chore)

    def open(self, link: Link) -> "Relay":
        self._link = link
        return self

    def gather(self, count: int, patience: float | None = None) -> bool:
        """Waits for that many workers. False if the run or the patience ended first."""
        link, master = self._link, self.master
        assert link is not None
        link.send(wire.Gathering(count, f"{master.master_bind_host}:{master.server.port}"))
        deadline = time.monotonic() + (patience or inf)
        while len(self._eligible) < count:
            if link.closed.wait(_TICK / 5) or time.monotonic() > deadline:
                return False
        return True

    def obey(self, message: wire.ToLoad) -> None:
        if isinstance(message, wire.Plan):
            self._plans[message.replica] = message
        elif isinstance(message, wire.NewHeaders) and (plan := self._plans.get(message.replica)):
            endpoint = replace(plan.endpoint, headers=message.headers)
            self._plans[message.replica] = replace(plan, endpoint=endpoint)
        for number, client in list(self._admitted.items()):
            if message.worker in (None, number):
                self._tell(client, WORD, wire.encode(message))

    def close(self) -> None:
        admitted, self._admitted = self._admitted, {}
        self._link, self._plans, self._workers = None, {}, None
        for client in admitted.values():
            self._tell(client, END, None)

    def _on_hello(self, msg: Message, **_: object) -> None:
        """A worker repeats it until it is let in."""
        client = msg.node_id
        if client not in self.master.clients:
            return
        if reason := self._why_refused(msg.data):
            self._tell(client, REFUSAL, reason)
            return
        self._eligible.add(client)
        if self._plans and self.master.is_running and client not in self._admitted.values():
            self._admitted[self.master.worker_indexes[client]] = client
            self._list_workers()
            plans = list(self._plans.values())
            self._tell(client, WELCOME, _files_of(plans[0]))
            for plan in plans:
                self._tell(client, WORD, wire.encode(plan))

    def _why_refused(self, hello: dict[str, str]) -> str | None:
        if hello["version"] != __version__:
            return f"The master runs vllm-chaos {__version__}, and this worker must too."
        if not compare_digest(hello["token"].encode(), self._token.encode()):
            return f"{TOKEN_VARIABLE} must be the same on the master and here, or set on neither."
        return None

    def _on_report(self, msg: Message, **_: object) -> None:
        if self._link and msg.node_id in self._admitted.values():
            self._link.send_encoded(msg.data)

    def _list_workers(self) -> None:
        clients = self.master.clients
        self._eligible &= set(clients)
        self._admitted = {n: client for n, client in self._admitted.items() if client in clients}
        workers = wire.WorkerList({}, {}, self.master.wanted_users)
        for number, client in self._admitted.items():
            group = workers.missing if clients[client].state == STATE_MISSING else workers.present
            group[number] = shorten(printable(client.rpartition("_")[0]), 100)
        if self._link and workers != self._workers:
            self._workers = workers
            self._link.send(workers)
        trim(self.master.stats)

    def _tell(self, client: str, kind: str, data: Any) -> None:
        self.master.send_message(kind, data, client_id=client)


def _repeat(chore: Callable[[], None]) -> None:
    while True:
        gevent.sleep(_TICK)
        chore()


def _files_of(plan: wire.Plan) -> dict[str, bytes]:
    """The small files that a worker on another host lacks."""
    files = {}
    for name in filter(None, [*plan.plugins, plan.endpoint.ca_file]):
        with suppress(OSError):
            files[name] = Path(name).read_bytes()
    return files
