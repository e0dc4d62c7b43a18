"""Tells a stuck request from one that waited its turn on a busy server."""

from collections import deque

from chaos.checks.symptoms import Symptom
from chaos.events import ServerSample
from chaos.wire import Attempt

# The gauges trail the scheduler, and a sample is taken only once a second.
_SLACK = 1.0
# Seconds. A longer wait is judged by its last part.
_REMEMBERED_SAMPLES = 300
# A request waits a step or two on any server. Only a queue that stays can explain a stall.
_QUEUED_SHARE = 0.5
# The share of a request's wait in which nobody got a token, for the server to count as frozen.
_FROZEN_SHARE = 0.8


def shows_work(before: ServerSample, after: ServerSample) -> bool:
    # A long prefill shows only as KV usage that grows.
    return (
        after.generated_tokens != before.generated_tokens
        or after.prompt_tokens != before.prompt_tokens
        or (after.kv_usage or 0) > (before.kv_usage or 0)
    )


class StallJudge:
    def __init__(self) -> None:
        self._samples: deque[ServerSample] = deque(maxlen=_REMEMBERED_SAMPLES)
        # For each second in which requests finished, when the youngest of them had started.
        self._finished: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED_SAMPLES)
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

    def note_finished(self, started: float, ended: float) -> None:
        second = int(ended)
        if self._finished and self._finished[-1][0] == second:
            started = max(started, self._finished.pop()[1])
        self._finished.append((second, started))

    def judge(self, attempt: Attempt, symptom: Symptom) -> Symptom:
        """For a missed deadline that no outage accounts for."""
        since, until = attempt.last_progress, attempt.ended
        overtaken = any(started > since and second <= until for second, started in self._finished)
        if overtaken and not self._had_to_wait(attempt):
            summary = (
                f"{symptom.summary} while later requests finished, though nothing held it back."
            )
            return symptom._replace(summary=summary, check="stall")
        if self._was_frozen(since, until):
            summary = f"{symptom.summary} while the server did no work for anyone."
            return symptom._replace(name="stall:server-frozen", summary=summary, check="stall")
        summary = "Requests missed their deadline on a busy server. Lower the load, or raise "
        summary += "--stall-timeout or --first-token-timeout."
        return Symptom("excused", "stall:overload", summary, severity="warning", check="stall")

    def _was_frozen(self, since: float, until: float) -> bool:
        # Without /metrics, the server may have been working for others.
        if not self._samples:
            return False
        silences = [*self._silences, (self._progress_at, until)]
        longest = max(min(ended, until) - max(began, since) for began, ended in silences)
        return longest >= _FROZEN_SHARE * (until - since)

    def _had_to_wait(self, attempt: Attempt) -> bool:
        since, until = attempt.last_progress, attempt.ended
        samples = [sample for sample in self._samples if since - 2 * _SLACK <= sample.at <= until]
        # Some servers start all choices together, so smaller requests pass one that lacks room.
        if not samples and attempt.has_several_choices and attempt.end == "no-first-token":
            return True
        preemptions = {sample.preemptions for sample in samples} - {None}
        # A queue delays a first token. A stream that runs goes back to it only by preemption.
        if preemptions and attempt.end == "stalled":
            return len(preemptions) > 1
        queued = sum(bool(sample.waiting) for sample in samples)
        return len(preemptions) > 1 or queued > _QUEUED_SHARE * len(samples)
