"""The Locust user that locustfiles subclass."""

from contextlib import suppress
from typing import ClassVar

import gevent
from locust import User, task
from locust.env import Environment

from chaos.load.connection import Connection
from chaos.load.locust_hooks import HOOKS
from chaos.load.traffic import Abandon, Traffic


class ChaosUser(User):
    """Sends the workloads in `workloads`, by weight, and checks every answer."""

    abstract = True
    workloads: ClassVar[dict[str, float]] = {}

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._connections: dict[Traffic, Connection] = {}

    @task
    def run_session(self) -> None:
        with suppress(Abandon):
            sender = HOOKS.sender
            if sender is None:
                gevent.sleep(0.1)
                return
            try:
                sender.run_session(self._connections)
            except Exception as error:
                sender.report_crash(error)
                gevent.sleep(1)

    def on_stop(self) -> None:
        for connection in self._connections.values():
            connection.close()


class SoakUser(ChaosUser):
    """For `vllm-chaos soak` and `vllm-chaos worker`, where the controller chooses the workloads."""
