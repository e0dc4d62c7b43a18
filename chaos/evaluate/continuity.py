"""What a run lost on the tester's side: to the gaps of a resumed run, and to absent workers."""

from collections.abc import Iterator

from msgspec import Struct

from chaos.state.history import History
from chaos.state.outcome_classifier import WORKER_LOST
from chaos.util.durations import format_duration


class Continuity(Struct):
    resumes: int = 0
    gap_seconds: float = 0.0
    # All 0 when the load came from one process.
    workers_joined: int = 0
    workers_gone_missing: int = 0
    # The load that was not sent, as seconds of the whole load.
    load_seconds_lost: float = 0.0
    # In flight on a worker that never came back.
    requests_lost: int = 0

    def lines(self) -> Iterator[str]:
        if self.resumes:
            times = "once" if self.resumes == 1 else f"{self.resumes} times"
            yield f"Resumed {times}; nothing was observed for {format_duration(self.gap_seconds)}."
        if self.workers_joined:
            yield (
                f"Workers: {self.workers_joined} joined, {self.workers_gone_missing} went missing. "
                f"Lost: {format_duration(self.load_seconds_lost)} of the load, "
                f"{self.requests_lost:,} requests in flight."
            )


def continuity_of(history: History) -> Continuity:
    return Continuity(
        resumes=history.resumes,
        gap_seconds=round(history.gap_seconds, 1),
        workers_joined=history.worker_changes["joined"],
        workers_gone_missing=history.worker_changes["missing"],
        load_seconds_lost=round(history.requests.unsent_seconds, 1),
        requests_lost=history.requests.symptoms["excused", WORKER_LOST],
    )
