"""What a run lost on the tester's side: to the gaps of a resumed run, and to absent workers."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from chaos import events
from chaos.checks.base import Check
from chaos.checks.coverage import MAX_LOST
from chaos.core.findings import FindingKind
from chaos.events import SAME_START
from chaos.state.history import History
from chaos.state.outcome_classifier import WORKER_LOST
from chaos.util.durations import format_duration

RESTARTED_IN_GAP = FindingKind(
    "restarted-in-gap",
    "warning",
    "The server was restarted while the tester was away. It may have died.",
    "Nobody watched it between the stop of the run and --resume, so the cause is unknown.",
    "Read the server's log for that time, for example with `vllm-chaos triage`.",
    replay="never",
)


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


class ContinuityMeter:
    def __init__(self, history: History) -> None:
        self._history = history
        self._figures = Continuity()

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.Tally):
            self._figures.load_seconds_lost += event.effort.lost_seconds
        elif isinstance(event, events.WorkerChanged):
            self._figures.workers_joined += event.state == "joined"
            self._figures.workers_gone_missing += event.state == "missing"

    def read(self) -> Continuity:
        history = self._history
        return replace(
            self._figures,
            resumes=history.resumes,
            gap_seconds=round(history.gap_seconds, 1),
            load_seconds_lost=round(self._figures.load_seconds_lost, 1),
            requests_lost=history.requests.symptoms["excused", WORKER_LOST],
        )

    def doubts(self) -> Iterator[str]:
        lost, history = self._figures.load_seconds_lost, self._history
        if history.ended and lost > MAX_LOST * history.load_seconds:
            yield f"Absent workers cost {format_duration(lost)} of the load."


class RestartsInGaps(Check):
    name = "gaps"
    summary = "An attached server is the same process after a resumed run's gap as before it."

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._started: float | None = None
        self._is_after_gap = False

    def observe(self, event: events.Event) -> None:
        if isinstance(event, events.RunResumed):
            run = self.history.started
            self._is_after_gap = run is not None and not run.server_command
        elif isinstance(event, events.OutageSignal):
            self._started = None
        elif isinstance(event, events.ServerSample) and event.started:
            before, self._started = self._started, event.started
            if self._is_after_gap and before and abs(event.started - before) > SAME_START:
                self.report_finding(RESTARTED_IN_GAP)
            self._is_after_gap = False
