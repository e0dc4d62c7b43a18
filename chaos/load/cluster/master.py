"""Locust's master, made to outlast its workers."""

from typing import Any

import gevent
from gevent.pool import Group
from locust.runners import STATE_RUNNING, STATE_SPAWNING, MasterRunner

# Checks in a row that find the workers short of users, before these are dealt out again.
_MAX_SHORT_CHECKS = 20


class PatientMaster(MasterRunner):
    """Locust's own stops for good when its last worker is silent for three seconds.

    It also deals users out inside the greenlet that receives messages, which then hears nobody.
    Here its housekeeping may neither start nor stop anything, and `rebalance` does the dealing.
    """

    _housekeepers: set[object]
    _dealt_to: set[str]
    _ramps: Group
    _short_checks: int

    @classmethod
    def adopt(cls, runner: MasterRunner) -> "PatientMaster":
        """The `locust` command makes its runner before a locustfile can choose the class."""
        runner.__class__ = cls
        assert isinstance(runner, cls)
        runner._housekeepers, runner._dealt_to = set(runner.greenlet), set()
        runner._ramps, runner._short_checks = Group(), 0
        return runner

    @property
    def is_running(self) -> bool:
        return self.state in (STATE_SPAWNING, STATE_RUNNING)

    @property
    def wanted_users(self) -> int:
        """0 during a ramp."""
        return self.target_user_count if self.is_running and not self._ramps else 0

    def start(self, user_count: int, spawn_rate: float, *args: Any, **kwargs: Any) -> None:
        if not self._is_housekeeping():
            ramp = self._ramps.spawn(self._deal, user_count, spawn_rate, *args, **kwargs)
            try:
                ramp.get()
            finally:
                ramp.kill()

    def end_ramp(self) -> None:
        """Only the Stop button ends Locust's own, which would start users after any other stop."""
        self._ramps.kill()

    def stop(self, send_stop_to_client: bool = True) -> None:
        if not self._is_housekeeping():
            super().stop(send_stop_to_client)

    def quit(self) -> None:
        if not self._is_housekeeping():
            super().quit()

    def check_stopped(self) -> None:
        if not self.is_running:
            super().check_stopped()

    def rebalance(self) -> None:
        """Shares the users among the workers that are there now. Call it often."""
        users, workers = self.wanted_users, self._workers()
        self._short_checks = self._short_checks + 1 if self.user_count != users else 0
        is_due = workers != self._dealt_to or self._short_checks > _MAX_SHORT_CHECKS
        if users and workers and is_due:
            rate, self._users_dispatcher = self.spawn_rate, None
            self._deal(users, users)
            self.spawn_rate = rate

    def _deal(self, *args: Any, **kwargs: Any) -> None:
        self._dealt_to, self._short_checks = self._workers(), 0
        super().start(*args, **kwargs)

    def _workers(self) -> set[str]:
        clients = self.clients
        return {node.id for node in (*clients.ready, *clients.spawning, *clients.running)}

    def _is_housekeeping(self) -> bool:
        return gevent.getcurrent() in self._housekeepers
