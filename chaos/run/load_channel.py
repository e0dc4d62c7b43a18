"""The controller's end of the socket to Locust, which all of a run's servers share."""

import socket
from collections import Counter, deque
from collections.abc import Callable

from chaos import wire
from chaos.events import Event, TesterError, WorkerChanged, WorkersAwaited
from chaos.run.polled_socket import PolledSocket
from chaos.util import clock

Taker = Callable[[wire.ToController], None]
_MAX_CRASHES = 3


class LoadChannel:
    def __init__(self, channel: socket.socket, record: Callable[[Event], None]) -> None:
        # By replica. Each gets the messages about its server, and every WorkerList.
        self.takers: dict[int, Taker] = {}
        # Faults whose button was pressed in the web UI. Any server that is ready may get one.
        self.asked_faults: deque[str] = deque()
        self.on_page_request: Callable[[wire.PageRequest], None] = lambda _: None
        # By replica and worker: the pace that it was last told.
        self.told: dict[int, dict[int | None, wire.Pace]] = {}
        # The replicas that are not yet ready for load, and may still become so.
        self.starting: set[int] = set()
        self.awaited: wire.Gathering | None = None
        self._socket = PolledSocket(channel, wire.controller_inbox())
        self._record = record
        self._workers = wire.WorkerList({}, {}, 0)
        self._crashes = 0
        self._is_loading = False
        # Workers that came when the load was on, and have not reported yet.
        self._newcomers: set[int | None] = set()

    @property
    def is_closed(self) -> bool:
        return self._socket.is_closed

    def send(self, message: wire.ToLoad) -> None:
        self._socket.send(wire.encode(message))

    def users_before(self, replica: int) -> Counter[int | None]:
        """By worker, those of its users that the servers before this one have."""
        users: Counter[int | None] = Counter()
        for earlier in range(replica):
            for worker, pace in self.told.get(earlier, {}).items():
                users[worker] += pace.users or 0
        return users

    async def listen(self, on_stop_asked: Callable[[], None]) -> None:
        """Returns when Locust has closed the socket."""
        while not self.is_closed:
            await self._socket.wait()
            for message in self._socket.receive():
                if isinstance(message, wire.StopAsked):
                    on_stop_asked()
                else:
                    self._take(message)

    def _take(self, message: wire.ToController) -> None:
        match message:
            case wire.FireAsked() | wire.ViewAsked():
                self.on_page_request(message)
            case wire.Gathering():
                self.awaited = message
                self._record(WorkersAwaited(clock.now(), message.workers, message.address))
            case wire.Crashed() if message.worker in self._newcomers:
                pass  # It can't take part, and says so itself. That is no flaw of the run.
            case wire.Crashed():
                self._crashes += 1
                if self._crashes <= _MAX_CRASHES:
                    self._record(TesterError(clock.now(), message.part, message.error))
            case wire.WorkerList():
                self._note_changes(message)
                for take in self.takers.values():
                    take(message)
            case _:
                self._is_loading = True
                self._newcomers.discard(message.worker)
                self.takers[message.replica](message)

    def _note_changes(self, workers: wire.WorkerList) -> None:
        before, self._workers, now = self._workers, workers, clock.now()
        for number, host in (before.present | before.missing | workers.present).items():
            if number in workers.present and number not in before.present:
                is_back = number in before.missing
                if self._is_loading and not is_back:
                    self._newcomers.add(number)
                self._record(WorkerChanged(now, number, host, "back" if is_back else "joined"))
            elif number in workers.missing and number not in before.missing:
                self._record(WorkerChanged(now, number, host, "missing"))
            elif number not in workers.present and number not in workers.missing:
                self._newcomers.discard(number)
                self._record(WorkerChanged(now, number, host, "gone"))
