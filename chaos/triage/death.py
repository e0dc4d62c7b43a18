"""One engine death, gathered from all the lines that tell of it."""

from msgspec.structs import replace

from chaos.triage.clipped import Clipped
from chaos.triage.crash import Crash
from chaos.triage.incidents import Incident, RootCause, detail_of
from chaos.triage.known import is_symptom, symptom_level
from chaos.triage.lines import LogPosition
from chaos.triage.tracebacks import LONGEST_EXCERPT, LONGEST_MESSAGE

_QUIET_SECONDS = 1.5
# A dead server that is kept alive under load never goes quiet.
_LONGEST_WAIT_SECONDS = 3.0
_LONGEST_WAIT_FOR_A_CAUSE_SECONDS = 6.0
_MAX_MARKER_LINES = 6
_MARKER_START = 40
_NO_CAUSE = (
    "The log does not hold the cause. A process that is killed (by the kernel's OOM killer, say) "
    "or crashes in native code leaves no traceback, and an excerpt may start too late."
)
_INCOMPLETE = "The log is incomplete, so this is the likely cause. Read more of it to be sure."
_CUT_OFF = "The log is incomplete: it ends before the exception."


class Death:
    def __init__(self, place: LogPosition) -> None:
        self.place = place
        self.starting = False
        self.cause: RootCause | None = None
        self.request_ids: tuple[str, ...] = ()
        self.crash = Crash()
        self.incomplete = False
        self.reported = False
        self.last_at = place.at
        self._rank: tuple[int, bool, int] | None = None
        self._markers: list[str] = []
        self._traceback = ""

    def add_marker(self, text: str, now: float) -> None:
        self.last_at = max(self.last_at, now)
        # Each thread of a kernel prints its failed assertion.
        is_new = all(text[:_MARKER_START] != old[:_MARKER_START] for old in self._markers)
        if is_new and len(self._markers) < _MAX_MARKER_LINES:
            self._markers.append(text[: LONGEST_MESSAGE // 4])

    def offer(self, cause: RootCause | None, place: LogPosition, traceback: str) -> None:
        """Keeps the best cause: no mere symptom, then one from a traceback, then the earliest."""
        if place.line < self.place.line:
            self.place = place
        if cause is None:
            self._traceback = self._traceback or traceback
            return
        only_a_type = not (cause.message or traceback)
        rank = (max(only_a_type, symptom_level(cause)), not traceback, place.line)
        if self._rank is None or rank <= self._rank:
            self.cause, self._rank, self._traceback = cause, rank, traceback

    def settled(self, now: float, *, still_printing: bool) -> bool:
        explained = self.cause is not None and not is_symptom(self.cause)
        longest = _LONGEST_WAIT_SECONDS if explained else _LONGEST_WAIT_FOR_A_CAUSE_SECONDS
        quiet = now - self.last_at >= _QUIET_SECONDS and (explained or not still_printing)
        return quiet or now - self.place.at >= longest

    def report(self) -> Incident:
        self.reported = True
        excerpt, frames = Clipped(LONGEST_EXCERPT), self.crash.frames
        for part in filter(
            None, (*self._markers[:1], *frames, *self._markers[1:], self._traceback)
        ):
            excerpt.add(part)
        # That a worker is gone is the death itself, and not why it came.
        cause = None if self.cause and self.cause.known == "worker-gone" else self.cause
        # It must not depend on whether a crash handler was there to print a stack.
        detail = detail_of(cause) if cause else ("no-cause-in-log",)
        note = _CUT_OFF if self.incomplete else _NO_CAUSE
        if cause:
            # Python reports a failed assertion a moment after the kernel.
            unreported = cause.known == "cuda-device-assert" and cause.type == "CUDAError"
            note = _INCOMPLETE if self.incomplete or unreported else ""
            named = (cause.message.strip("'\""),) if cause.known == "request-id-keyerror" else ()
            frame = cause.frame or self.crash.frame
            cause = replace(cause, frame=frame, request_ids=self.request_ids or named)
        return Incident(
            kind="engine_death",
            at=self.place.at,
            detail=detail,
            root_cause=cause,
            excerpt=excerpt.text(),
            line=self.place.number,
            note=note or None,
            starting=self.starting,
            frames=frames,
        )
