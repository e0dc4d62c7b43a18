"""One engine death, gathered from all the lines that tell of it."""

from msgspec.structs import replace

from chaos.triage.clipped import Clipped
from chaos.triage.incidents import Incident, RootCause, signature
from chaos.triage.known import is_symptom
from chaos.triage.lines import Place
from chaos.triage.tracebacks import LONGEST_EXCERPT, LONGEST_MESSAGE

_QUIET_SECONDS = 1.5
# A dead server that is kept alive under load never goes quiet.
_LONGEST_WAIT_SECONDS = 3.0
_LONGEST_WAIT_FOR_A_CAUSE_SECONDS = 6.0
_MOST_MARKER_LINES = 6
_NO_CAUSE = (
    "The log does not hold the cause. A process that is killed (by the kernel's OOM killer, say) "
    "or crashes in native code leaves no traceback, and an excerpt may start too late."
)


class Death:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.starting = False
        self.cause: RootCause | None = None
        self.request_ids: tuple[str, ...] = ()
        self.reported = False
        self.last_at = place.at
        self._rank: tuple[bool, bool, int] | None = None
        self._markers: list[str] = []
        self._traceback = ""

    def add_marker(self, text: str, now: float) -> None:
        self.last_at = max(self.last_at, now)
        if len(self._markers) < _MOST_MARKER_LINES and text not in self._markers:
            self._markers.append(text[: LONGEST_MESSAGE // 4])

    def offer(self, cause: RootCause | None, place: Place, traceback: str) -> None:
        """Keeps the best cause: no mere symptom, then one from a traceback, then the earliest."""
        if place.line < self.place.line:
            self.place = place
        if cause is None:
            self._traceback = self._traceback or traceback
            return
        only_a_type = not (cause.message or traceback)
        rank = (only_a_type or is_symptom(cause), not traceback, place.line)
        if self._rank is None or rank <= self._rank:
            self.cause, self._rank, self._traceback = cause, rank, traceback

    def settled(self, now: float, *, still_printing: bool) -> bool:
        explained = self.cause is not None and not is_symptom(self.cause)
        longest = _LONGEST_WAIT_SECONDS if explained else _LONGEST_WAIT_FOR_A_CAUSE_SECONDS
        quiet = now - self.last_at >= _QUIET_SECONDS and (explained or not still_printing)
        return quiet or now - self.place.at >= longest

    def report(self) -> Incident:
        self.reported = True
        excerpt = Clipped(LONGEST_EXCERPT)
        for part in filter(None, (*self._markers, self._traceback)):
            excerpt.add(part)
        # That a worker is gone is the death itself, and not why it came.
        cause = None if self.cause and self.cause.known == "worker-gone" else self.cause
        if cause:
            named = (cause.message.strip("'\""),) if cause.known == "request-id-keyerror" else ()
            cause = replace(cause, request_ids=self.request_ids or named)
        return Incident(
            kind="engine_death",
            at=self.place.at,
            signature=signature("engine_death", cause) if cause else "engine_death:no-cause-in-log",
            root_cause=cause,
            excerpt=excerpt.text(),
            line=self.place.number,
            note=None if cause else _NO_CAUSE,
            starting=self.starting,
        )
