"""The one way in for events."""

from collections.abc import Callable, Sequence

import anyio

from chaos.evaluate.evaluator import Evaluator
from chaos.events import Event, OutageSignal, ServerSample, SignalKind, Source, SourceStatus
from chaos.monitors.run_state import RunState
from chaos.triage import Incident
from chaos.util import clock

Listener = Callable[[Event], None]
_POLL, _LONGEST_TICK = 0.05, clock.TICK
_SAMPLE_INTERVAL = 10.0
_NOTABLE_SHARE = 0.01


class Recorder:
    """That of one server."""

    def __init__(
        self,
        store: Callable[[Event], Event] = lambda event: event,
        evaluator: Evaluator | None = None,
        replica: int = 0,
        state: RunState | None = None,
    ) -> None:
        """`store` keeps an event and returns it as kept, which is what gets judged."""
        self.replica = replica
        self.evaluator = (evaluator or Evaluator()).replica(replica)
        self.history = self.evaluator.history
        self.state = state or RunState()
        self.listeners: list[Listener] = []
        self._store = store
        self._kept_sample: ServerSample | None = None
        self._changed: anyio.Event | None = None

    def record(self, event: Event) -> None:
        event.replica = self.replica
        told = self.evaluator.observe(self._store(event)) if self._is_kept(event) else [event]
        self.state.observe(told[0])
        for one in told:
            for listener in self.listeners:
                listener(one)
        if self._changed:
            self._changed.set()
            self._changed = None

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait, without polling, for a condition that only an event can bring about."""
        while not condition():
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()

    def sign(
        self,
        kind: SignalKind,
        detail: str,
        at: float | None = None,
        incident: Incident | None = None,
        engines: Sequence[str] = (),
    ) -> None:
        """A sign that the server is lost. Repeats are dropped."""
        sign = OutageSignal(at or clock.now(), kind, detail, incident, clock.now(), list(engines))
        if self.state.listening and self.history.outages.is_new(sign):
            self.record(sign)

    def note_source(self, source: Source, seeing: bool, reason: str = "") -> None:
        known = self.history.sources.status.get(source)
        if known is None or known.seeing != seeing:
            self.record(SourceStatus(clock.now(), source, seeing, reason))

    def _is_kept(self, event: Event) -> bool:
        """Most samples would only fill the journal. Listeners get those too, but no check does."""
        if isinstance(event, ServerSample):
            last = self._kept_sample
            is_same = last and (event.started, event.corrupted) == (last.started, last.corrupted)
            is_recent = last and event.at < last.at + _SAMPLE_INTERVAL
            if is_same and is_recent and not self._changes_the_verdict(event):
                return False
            self._kept_sample = event
        return True

    def _changes_the_verdict(self, sample: ServerSample) -> bool:
        """A new peak, or preemptions: the first, a fill's, and the count once the load stops."""
        cache, last = self.history.cache, self._kept_sample
        has_preempted = last is not None and sample.preemptions != last.preemptions
        is_peak = (sample.fullest_kv or 0.0) >= (cache.peak or 0.0) + _NOTABLE_SHARE
        is_awaited = not (cache.preemptions and sample.running) or cache.was_filling(sample.at)
        return is_peak or (has_preempted and is_awaited)


async def next_tick(interval: float) -> None:
    """Sleeps until a multiple of `interval`. Waking costs more than a poll, so polls share it."""
    await anyio.sleep(clock.until_tick(interval))


async def until(
    condition: Callable[[], object], timeout: float | None = None, poll: float = _POLL
) -> bool:
    """Wait for a condition on the run's state. False if the time ran out.

    Time in which this process did not run is left out.
    """
    waited = 0.0
    while not condition():
        if timeout is not None and waited >= timeout:
            return False
        before = clock.now()
        await next_tick(poll)
        waited += min(clock.now() - before, _LONGEST_TICK)
    return True
