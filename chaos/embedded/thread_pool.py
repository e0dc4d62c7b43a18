"""The threads of one host process: what each is doing, and whether it is overdue."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from chaos.embedded.attempts import attempt_of, unfinished
from chaos.embedded.reports import AnyReport, Beat, Called, Died, Ready, Rested
from chaos.events import SignalKind
from chaos.monitors.run_state import WARM_REQUESTS
from chaos.run.polled_socket import PolledSocket
from chaos.scenario import Timeouts
from chaos.wire import Batch, End
from chaos.workloads.answer_flaws import AnswerMarker
from chaos.workloads.threads import GenerateCall


@dataclass
class _OpenCall:
    call: GenerateCall
    thread: int
    started: float
    last_progress: float
    silent_for: float = 0.0


class ThreadPool:
    """Silences are summed from ticks, so that time in which we did not run is left out."""

    def __init__(
        self,
        line: PolledSocket[AnyReport],
        timeouts: Timeouts,
        sign: Callable[[SignalKind, str], None],
    ) -> None:
        self.line = line
        self.ready: Ready | None = None
        self.is_dead = False
        self.open_calls: dict[str, _OpenCall] = {}
        # For each thread in a round, how long it has gone on since its last call ended.
        self.busy: dict[int, float] = {}
        self.rounds_done = 0
        self._timeouts = timeouts
        self._sign = sign
        self._marker = AnswerMarker()
        self._no_output_for = self._no_report_for = 0.0
        # How many calls have ended, and when the youngest of them began.
        self._calls_done, self._served_since = 0, 0.0

    @property
    def can_work(self) -> bool:
        return self.ready is not None and not (self.is_dead or self.line.is_closed)

    @property
    def is_silent(self) -> bool:
        return self._no_output_for > self._timeouts.stall / 4

    def assign(self, thread: int, calls: list[GenerateCall]) -> None:
        now = time.monotonic()
        self.open_calls |= {call.id: _OpenCall(call, thread, now, now) for call in calls}
        self.busy[thread] = 0.0
        self._order(thread=thread, calls=calls)

    def give_up(self, batch: Batch, end: End, detail: str = "") -> None:
        for open_call in list(self.open_calls.values()):
            self._give_up(open_call, batch, end, detail)

    def tick(self, seconds: float, batch: Batch) -> None:
        for report in self.line.receive():
            self._no_report_for = 0.0
            self._take(report, batch)
        if self.line.is_closed:
            self.line.close()
            self.give_up(batch, "cut", "the process that holds the engine ended")
        elif self.is_dead and not self.open_calls:
            # Its cue to shut the engine down and leave.
            self.line.close()
        else:
            self._keep_deadlines(seconds, batch)

    def _take(self, report: AnyReport, batch: Batch) -> None:
        match report:
            case Ready():
                self.ready = report
            case Beat():
                for name, at in report.progress.items():
                    self._note_output(self.open_calls.get(name), at, batch)
                # A trial call would bring an event loop of its own, and so change the test.
                if not self.open_calls:
                    batch.last_progress = time.monotonic()
            case Died():
                self.is_dead = True
                self._sign("errors", f"The engine says that it has errored: {report.error}")
            case Called() if open_call := self.open_calls.pop(report.id, None):
                batch.attempts.append(attempt_of(open_call.call, report, self._marker))
                self._calls_done += 1
                self._served_since = max(self._served_since, open_call.started)
                previous, histogram = report.started, batch.first_token
                for at in report.token_times:
                    histogram.add(at - previous)
                    previous, histogram = at, batch.inter_token
                if report.token_times:
                    self._note_output(open_call, previous, batch)
            case Rested():
                self.busy.pop(report.thread, None)
                self.rounds_done += 1

    def _note_output(self, open_call: _OpenCall | None, at: float, batch: Batch) -> None:
        if open_call and at > open_call.last_progress:
            open_call.last_progress, open_call.silent_for, self._no_output_for = at, 0.0, 0.0
            batch.last_progress = max(batch.last_progress, at)

    def _keep_deadlines(self, seconds: float, batch: Batch) -> None:
        stall, first_token = self._timeouts.stall, self._timeouts.first_token_limit
        self._no_report_for += seconds
        self._no_output_for = self._no_output_for + seconds if self.open_calls else 0.0
        # A step that holds everyone up soon after the start may be compiling a kernel.
        may_compile = (
            self.is_silent and self._no_output_for < self._timeouts.slow_start_limit - stall
        )
        # A call that was passed is either lost or, if others wait too, held up with them.
        holds_all = any(one.last_progress >= self._served_since for one in self.open_calls.values())
        is_slow_start = may_compile and holds_all and self._calls_done < WARM_REQUESTS
        for open_call in list(self.open_calls.values()):
            was_overtaken = self._served_since > open_call.last_progress
            open_call.silent_for += 0.0 if is_slow_start else seconds
            is_flowing = open_call.last_progress > open_call.started
            limit = stall if is_flowing else first_token
            if open_call.silent_for < limit:
                continue
            # The others' last outputs came at about the same time, not at the very same.
            if self._no_output_for > 0.8 * limit and not was_overtaken:
                self._hang(f"No call got an output in {self._no_output_for:.0f} s.")
            end: End = "stalled" if is_flowing else "no-first-token"
            self._give_up(open_call, batch, end, f"waited {limit:g} s")
        calling = {open_call.thread for open_call in self.open_calls.values()}
        for thread in self.busy.keys() - calling:
            self.busy[thread] += seconds
            if self.busy[thread] > stall:
                self._hang(f"Thread {thread} was still stuck {stall:g} s after its last call.")
        if self._no_report_for > first_token:
            self._hang(f"The process that holds the engine said nothing for {first_token:g} s.")

    def _hang(self, detail: str) -> None:
        if not self.is_dead:
            self._sign("hang", detail)

    def _give_up(self, open_call: _OpenCall, batch: Batch, end: End, detail: str) -> None:
        del self.open_calls[open_call.call.id]
        times = open_call.started, open_call.last_progress, time.monotonic()
        batch.attempts.append(unfinished(open_call.call, *times, end, detail))
        self._order(cancel=open_call.call.id)

    def _order(self, **fields: object) -> None:
        self.line.send(msgspec.json.encode(fields) + b"\n")
