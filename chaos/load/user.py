"""The Locust user that locustfiles subclass."""

from contextlib import suppress
from typing import ClassVar

import gevent
from locust import User, task

from chaos import wire
from chaos.load.connection import Connection
from chaos.load.door import DOOR
from chaos.load.traffic import Abandon
from chaos.plugins import describe
from chaos.text import printable


class ChaosUser(User):
    """Sends the workloads in `workloads`, by weight, and checks every answer."""

    abstract = True
    workloads: ClassVar[dict[str, float]] = {}
    _connection: Connection | None = None

    @task
    def run_session(self) -> None:
        with suppress(Abandon):
            link = DOOR.link
            traffic = link.wait_for_plan() if link else None
            if not (link and traffic):
                gevent.sleep(1)
                return
            self._connection = self._connection or traffic.new_connection()
            try:
                traffic.run_session(self._connection)
            except Exception as error:
                link.send(wire.Crashed(printable(describe(error))))
                gevent.sleep(1)
            # A session that sends nothing must not keep the event loop to itself.
            gevent.sleep(0)

    def on_stop(self) -> None:
        if self._connection:
            self._connection.close()
