"""A server whose log ends in waiting, with no progress in between."""

from chaos.triage.incidents import Incident
from chaos.triage.lines import LogPosition

_MIN_SECONDS = 60
_MIN_LINES_WITHOUT_A_CLOCK = 3
_NOTE = (
    "From here to its end, the log shows only waiting. Unless a kernel was still being compiled, "
    "the engine is stuck: take the stacks of the engine and its workers with `py-spy dump`."
)


class Hang:
    def __init__(self, message: str, place: LogPosition) -> None:
        self._message = message[:500]
        self._first = self._last = place
        self._lines = 0

    def add(self, place: LogPosition) -> None:
        self._last = place
        self._lines += 1

    def report(self) -> Incident | None:
        first, last = self._first, self._last
        if first.clock is None or last.clock is None:
            is_long = self._lines >= _MIN_LINES_WITHOUT_A_CLOCK
        else:
            is_long = last.clock - first.clock >= _MIN_SECONDS
        if not is_long:
            return None
        return Incident("hang", first.at, (), None, self._message, first.number, _NOTE)
