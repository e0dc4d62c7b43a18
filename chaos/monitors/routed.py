"""Follows, from each replica's /metrics, the work that the router gives it."""

from collections.abc import Sequence

from msgspec.structs import replace

from chaos.events import Event, Routed, ServerSample
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.recorder import Recorder
from chaos.target.api import ServerApi
from chaos.util import clock

_COUNTERS = (
    *("generated_tokens", "prompt_tokens", "preemptions", "finished"),
    *("draft_tokens", "accepted_tokens"),
)


class RoutedWork:
    """That of one replica: what it has finished, less the requests that we sent to it directly."""

    def __init__(self, api: ServerApi, recorder: Recorder, liveness: LivenessState) -> None:
        # How far each counter has risen, through any restarts.
        self.risen: dict[str, float] = dict.fromkeys(_COUNTERS, 0.0)
        # When it last worked for the router, and a time after which it got a request from it.
        self.worked_at = self.received_after = 0.0
        self._api = api
        self._recorder = recorder
        self._liveness = liveness
        self._last: ServerSample | None = None
        self._lifetime = self._sent = self._unrecorded = 0
        # Our own that its counter has yet to show. One that never does makes the count too low.
        self._own = 0
        recorder.listeners.append(self._observe)

    @property
    def sample(self) -> ServerSample | None:
        history = self._recorder.history
        return self._last if history.is_serving and history.lifetime == self._lifetime else None

    def record(self, is_load: bool) -> None:
        requests, self._unrecorded, sample = self._unrecorded, 0, self.sample
        if is_load and (requests or sample):
            self._recorder.record(Routed(clock.now(), requests, _held(sample) if sample else 0))

    def _observe(self, event: Event) -> None:
        if not isinstance(event, ServerSample):
            return
        before, self._last, self._lifetime = self.sample, event, self._recorder.history.lifetime
        own, self._sent = self._own + self._api.sent - self._sent, self._api.sent
        if before is None:
            self._own = min(own, 1)
            return
        rises = {
            name: max(0.0, (getattr(event, name) or 0) - (getattr(before, name) or 0))
            for name in _COUNTERS
        }
        for name, rise in rises.items():
            self.risen[name] += rise
        if rises["generated_tokens"]:
            self._liveness.token_at = max(self._liveness.token_at, before.at)
        finished = round(rises["finished"])
        if max(rises["generated_tokens"], finished) > own:
            self.worked_at = event.at
        self._own = max(0, own - finished)
        self._unrecorded += max(0, finished - own)
        if finished + _held(event) - _held(before) > own:
            self.received_after = before.at


def _held(sample: ServerSample) -> int:
    return round((sample.running or 0) + (sample.waiting or 0))


def summed_sample(replicas: Sequence[RoutedWork]) -> ServerSample | None:
    """The fleet as one server, whose counters never fall."""
    samples = [sample for replica in replicas if (sample := replica.sample)]
    if not samples:
        return None
    gauges = ServerSample(
        clock.now(),
        running=sum(sample.running or 0 for sample in samples),
        waiting=sum(sample.waiting or 0 for sample in samples),
        kv_usage=sum(sample.kv_usage or 0 for sample in samples),
        fullest_kv=max(sample.fullest_kv or 0 for sample in samples),
    )
    return replace(gauges, **{name: sum(one.risen[name] for one in replicas) for name in _COUNTERS})
