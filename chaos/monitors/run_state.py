"""What only the controller needs to know of one server. No check reads it."""

from math import inf

from chaos import events

# vLLM compiles some kernels on first use. A server is warm once it has passed any one of these.
WARM_REQUESTS, _WARM_SECONDS, _WARM_TOKENS = 100, 120.0, 50_000


class RunState:
    def __init__(self) -> None:
        # The server has finished starting.
        self.listening = False
        self.sample: events.ServerSample | None = None
        # Where a resumed run goes on: the run's clock, the number of the newest fault, and the
        # schedule's place after the last that ended.
        self.load_seconds = 0.0
        self.last_fault = self.next_place = 0
        self.fatal_edges: tuple[str, ...] = ()
        self._places: dict[int, int] = {}
        self._up_since, self._load_since = 0.0, inf
        self.served, self._warm_at = 0, inf

    def is_warming_up(self, at: float) -> bool:
        return at < min(self._warm_at, max(self._up_since, self._load_since) + _WARM_SECONDS)

    def observe(self, event: events.Event) -> None:
        match event:
            case events.ServerSample():
                self.sample = event
                if (event.generated_tokens or 0) >= _WARM_TOKENS:
                    self._warm_at = min(self._warm_at, event.at)
            case events.Tally():
                self.load_seconds = max(self.load_seconds, event.load_seconds)
                self.served += sum(one.requests for one in event.counts if one.outcome == "ok")
                if self.served >= WARM_REQUESTS:
                    self._warm_at = min(self._warm_at, event.at)
            case events.Routed():
                self.served += event.requests
                if self.served >= WARM_REQUESTS:
                    self._warm_at = min(self._warm_at, event.at)
            case events.Listening():
                self.listening = True
            case events.LoadStarted():
                self._load_since = min(self._load_since, event.at)
            case events.ServerUp():
                self._up_since = event.at
                if not event.same_process:
                    self.served, self._warm_at = 0, inf
            case events.FaultFired():
                self.last_fault = event.number
                if event.place is not None:
                    self._places[event.number] = event.place
            case events.FaultEnded(was_cut_short=False):
                self.next_place = max(self.next_place, self._places.pop(event.number, -1) + 1)
            case events.FatalInput():
                self.fatal_edges += (event.edge,)
            case events.RunResumed():
                self.listening, self.sample, self.load_seconds = False, None, event.load_seconds
            case events.RunEnded():
                self.load_seconds = event.load_seconds
