"""The one way in for events."""

from collections.abc import Callable

import anyio

from chaos import clock
from chaos.checks.judge import Judge
from chaos.checks.outages import Outage
from chaos.events import DownSign, Event, Sight, SignKind, Source
from chaos.triage import Incident

Listener = Callable[[Event, Outage | None], None]
_POLL = 0.05


class Recorder:
    def __init__(self, store: Callable[[Event], Event] = lambda event: event) -> None:
        """`store` keeps an event and returns it as kept, which is what gets judged."""
        self.judge = Judge()
        self.history = self.judge.history
        self.listeners: list[Listener] = []
        self._store = store

    def record(self, event: Event) -> None:
        event = self._store(event)
        outage = self.judge.observe(event)
        for listener in self.listeners:
            listener(event, outage)

    def sign(
        self, kind: SignKind, detail: str, at: float | None = None, incident: Incident | None = None
    ) -> None:
        """A sign that the server is lost. Repeats are dropped."""
        sign = DownSign(at or clock.now(), kind, detail, incident)
        if self.history.is_news(sign):
            self.record(sign)

    def sight(self, source: Source, seeing: bool, reason: str = "") -> None:
        known = self.history.sight.get(source)
        if known is None or known.seeing != seeing:
            self.record(Sight(clock.now(), source, seeing, reason))


async def until(condition: Callable[[], object], timeout: float | None = None) -> bool:
    """Wait for a condition on the run's state. False if the time ran out."""
    with anyio.move_on_after(timeout):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(_POLL)
    return bool(condition())
