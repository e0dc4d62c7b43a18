"""The Prometheus endpoint. It does nothing between scrapes."""

import asyncio
import errno
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from threading import Condition
from wsgiref.simple_server import WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from chaos.core.options import DEFAULT_METRICS_PORT
from chaos.util.errors import UsageError

# Prometheus's default, for one that has come only once.
_ASSUMED_INTERVAL = 60.0
_LONGEST_INTERVAL, _SLACK = 120.0, 2.0
_MAX_SCRAPERS = 8
# Prometheus and its kin send this. Nobody waits for curl to come back.
_SCRAPER_HEADER = "HTTP_X_PROMETHEUS_SCRAPE_TIMEOUT_SECONDS"
_PATIENCE = 3.0


@dataclass
class _Visit:
    at: float
    interval: float

    @property
    def overdue_at(self) -> float:
        return self.at + 1.25 * self.interval + _SLACK


class Scrapers:
    """Knows when each Prometheus is due again, so that a run that ends can wait for it."""

    def __init__(self) -> None:
        self._change = Condition()
        self._owed: dict[str, _Visit] = {}

    @property
    def are_owed(self) -> bool:
        return self._patience() > 0

    def note(self, who: str, got_final: bool) -> None:
        now = time.monotonic()
        with self._change:
            last = self._owed.pop(who, None)
            if not got_final:
                gap = now - last.at if last else _ASSUMED_INTERVAL
                self._owed[who] = _Visit(now, min(gap, _LONGEST_INTERVAL))
                self._owed = dict(list(self._owed.items())[-_MAX_SCRAPERS:])
            self._change.notify_all()

    def wait(self) -> None:
        """Until each has had the final figures, or is overdue."""
        with self._change:
            while (patience := self._patience()) > 0:
                self._change.wait(patience)

    def _patience(self) -> float:
        with self._change:
            last = max((visit.overdue_at for visit in self._owed.values()), default=0.0)
        return last - time.monotonic()


class Exporter(Collector):
    def __init__(
        self, read: Callable[[], list[Metric]], host: str | None, port: int | None
    ) -> None:
        """`read` is called only on the event loop in which this is made."""
        self._read = read
        self._loop = asyncio.get_running_loop()
        self._snapshot: list[Metric] = []
        self._is_final = self._is_lingering = False
        self._scrapers = Scrapers()
        registry = CollectorRegistry()
        registry.register(self)
        self._answer = make_wsgi_app(registry)
        host = host or "127.0.0.1"
        self._server = _listen(host, port, registry)
        self._server.set_app(self._serve)
        self.url = (
            f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_port}/metrics"
        )

    def collect(self) -> list[Metric]:
        """On a scrape's own thread. While the loop is held up, the last figures must do."""
        if not self._is_final:
            with suppress(TimeoutError, RuntimeError, CancelledError):
                asyncio.run_coroutine_threadsafe(self._refresh(), self._loop).result(_PATIENCE)
        return self._snapshot

    def close(self) -> None:
        """Fixes the final figures. It stays open for `linger` if a Prometheus has yet to come."""
        try:
            if self._scrapers.are_owed:
                self._snapshot, self._is_lingering = self._read(), True
        except Exception:
            traceback.print_exc()  # The verdict has yet to be written.
        self._is_final = True
        if not self._is_lingering:
            self._stop()

    def linger(self) -> None:
        """After `close`. A signal ends the wait, and nothing else."""
        if not self._is_lingering:
            return
        print("Waiting for Prometheus to scrape the final figures.", flush=True)
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            self._scrapers.wait()
        signal.signal(signal.SIGTERM, before)
        self._stop()

    async def _refresh(self) -> None:
        if not self._is_final:
            self._snapshot = self._read()

    def _serve(self, request: WSGIEnvironment, start: StartResponse) -> Iterator[bytes]:
        is_final = self._is_final
        yield from self._answer(request, start)
        # Only now that the answer has been sent.
        if _SCRAPER_HEADER in request:
            self._scrapers.note(request["REMOTE_ADDR"], is_final)

    def _stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _listen(host: str, port: int | None, registry: CollectorRegistry) -> WSGIServer:
    wanted = DEFAULT_METRICS_PORT if port is None else port
    try:
        return start_http_server(wanted, host, registry)[0]
    except (OSError, OverflowError, UnicodeError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        if in_use and port is None:
            # Unless a port was asked for, a second run on this host takes any free one.
            return _listen(host, 0, registry)
        why = "the port is in use. Choose another --metrics-port" if in_use else error
        raise UsageError(f"The exporter can't listen on {host}:{wanted}: {why}.") from None
