"""Tells a stuck request from one that waited its turn on a busy server."""

from collections import deque

from chaos.events import EngineGauges, ServerSample
from chaos.state import request_kinds as kinds
from chaos.state.symptoms import Symptom, failure
from chaos.wire import Attempt

# The gauges trail the scheduler, and a sample is taken only once a second.
_SLACK = 1.0
# Between our processes. A request that ended as this one left may have got its place.
_CLOCK_ERROR = 0.1
# Seconds. A longer wait is judged by its last part.
_REMEMBERED_SAMPLES = 300
_REMEMBERED_FINISHES = 8 * _REMEMBERED_SAMPLES
# A request waits a step or two on any server. Only a queue that stays can explain a stall.
_QUEUED_SHARE = 0.5
# The share of a request's wait in which nobody got a token, for the server to count as frozen.
_FROZEN_SHARE = 0.8
# Tokens a second. Our own one-token requests make fewer, and a request that is served makes more.
_SLOWEST_GENERATION = 2.0
_BUSY = failure(kinds.STALL_OVERLOAD, kinds.STALL_OVERLOAD.title)._replace(outcome="excused")


def shows_work(before: ServerSample | EngineGauges, after: ServerSample | EngineGauges) -> bool:
    # A long prefill shows only as KV usage that grows.
    return (
        after.generated_tokens != before.generated_tokens
        or after.prompt_tokens != before.prompt_tokens
        or (after.kv_usage or 0) > (before.kv_usage or 0)
    )


class StallClassifier:
    def __init__(self) -> None:
        self._samples: deque[ServerSample] = deque(maxlen=_REMEMBERED_SAMPLES)
        # By the second of its end and its priority, when the youngest request started and ended.
        self._finished: dict[tuple[int, int], tuple[float, float]] = {}
        self._progress_at = 0.0
        self._silences: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_SAMPLES)

    def note_progress(self, at: float) -> None:
        if at - self._progress_at > _SLACK:
            self._silences.append((self._progress_at, at))
        self._progress_at = max(self._progress_at, at)

    def note_sample(self, sample: ServerSample) -> None:
        if self._samples and shows_work(self._samples[-1], sample):
            self.note_progress(sample.at)
        self._samples.append(sample)

    def note_finished(self, started: float, ended: float, priority: int) -> None:
        key, times = (int(ended), priority), (started, ended)
        self._finished[key] = max(times, self._finished.get(key, times))
        while (oldest := next(iter(self._finished)))[0] < key[0] - _REMEMBERED_SAMPLES or (
            len(self._finished) > _REMEMBERED_FINISHES
        ):
            del self._finished[oldest]

    def classify(self, attempt: Attempt, symptom: Symptom, may_use_priorities: bool) -> Symptom:
        """For a missed deadline that no outage accounts for."""
        since, until = attempt.last_progress, attempt.ended
        # A queue is served in order, so it explains only being passed by a near neighbour.
        had_to_wait = self._had_to_wait(attempt)
        margin = (until - since) / 2 if had_to_wait else 0.0
        # In a queue, a more urgent request may pass it. Only /metrics can rule a queue out.
        may_be_queued = had_to_wait or (not self._samples and attempt.end == "no-first-token")
        may_yield = may_be_queued and may_use_priorities
        overtaken = any(
            started > since + margin and ended < until - _CLOCK_ERROR
            for (_, priority), (started, ended) in self._finished.items()
            if priority >= attempt.priority or not may_yield
        )
        if overtaken and not (self._may_lack_room(attempt) or self._has_uneven_queues(attempt)):
            summary = f"{symptom.summary} while requests that were sent later finished."
            return symptom._replace(summary=summary)
        # Without /metrics, the server may have been working for others.
        if self._samples and self._met_silence(attempt):
            summary = f"{symptom.summary} while the server did no work for anyone."
            return failure(kinds.STALL_FROZEN, summary, harm="stall")
        return _BUSY

    def classify_unfinished(self, attempt: Attempt, symptom: Symptom) -> Symptom:
        """For a request that was long silent when the load ended, but not past its own deadline."""
        halfway = (attempt.last_progress + attempt.ended) / 2
        if not self._samples:
            return _BUSY
        late = [sample for sample in self._samples if halfway <= sample.at <= attempt.ended]
        made = [sample.generated_tokens or 0 for sample in late] or [0]
        is_served = max(made) - min(made) >= _SLOWEST_GENERATION * (attempt.ended - halfway)
        if is_served or self._had_to_wait(attempt):
            return symptom
        summary = "No answer had come when the load ended, and the server was not working on one."
        kind = kinds.STALL_MID_STREAM if attempt.chunks > 1 else kinds.STALL_BEFORE_TOKEN
        return failure(kind, summary, attempt.api, harm="stall")

    def _met_silence(self, attempt: Attempt) -> bool:
        """Whether nobody got a token for most of its wait."""
        since, until = attempt.last_progress, attempt.ended
        silences = [*self._silences, (self._progress_at, until)]
        longest = max(min(ended, until) - max(began, since) for began, ended in silences)
        return longest >= _FROZEN_SHARE * (until - since)

    def _may_lack_room(self, attempt: Attempt) -> bool:
        """Some servers start all choices together, so smaller requests pass one that lacks room."""
        return not self._samples and attempt.has_several_choices and attempt.end == "no-first-token"

    def _has_uneven_queues(self, attempt: Attempt) -> bool:
        """Each engine has a queue of its own, so one that is short passes one that is long."""
        since, until = attempt.last_progress, attempt.ended
        seen = [one.engines for one in self._samples if one.engines and since <= one.at <= until]
        if attempt.end != "no-first-token" or not seen:
            return False
        first, last = seen[0], seen[-1]
        queued = [
            sum(bool(engines[rank].waiting) for engines in seen if rank in engines) / len(seen)
            for rank in first.keys() & last.keys()
            if shows_work(first[rank], last[rank])
        ]
        return len(queued) == len(last) and min(queued) <= _QUEUED_SHARE < max(queued)

    def _had_to_wait(self, attempt: Attempt) -> bool:
        since, until = attempt.last_progress, attempt.ended
        samples = [sample for sample in self._samples if since - 2 * _SLACK <= sample.at <= until]
        preemptions = {sample.preemptions for sample in samples} - {None}
        # A queue delays a first token. A stream that runs goes back to it only by preemption.
        if preemptions and attempt.end == "stalled":
            return len(preemptions) > 1
        # A queue that formed with this request is not in the samples before it.
        samples = [sample for sample in samples if sample.at >= since + _SLACK] or samples
        queued = sum(bool(sample.waiting) for sample in samples)
        return len(preemptions) > 1 or queued > _QUEUED_SHARE * len(samples)
