"""Time under load."""

from collections.abc import Iterator
from contextlib import contextmanager

from chaos.util import clock


class RunClock:
    """Stands still before the load starts, and while a fault of ours has the server down."""

    def __init__(self, elapsed: float = 0.0) -> None:
        self._banked = elapsed
        self._since = 0.0
        self._holds = 1

    @property
    def elapsed(self) -> float:
        return self._banked + (0 if self._holds else clock.now() - self._since)

    def start(self) -> None:
        self._holds -= 1
        self._since = clock.now()

    def stop(self) -> None:
        self._banked = self.elapsed
        self._holds += 1

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()
