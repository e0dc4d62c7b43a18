"""One server's lines: gathers its tracebacks, and tells where one lifetime ends."""

import math
import re

from chaos.triage.causes import read_trace
from chaos.triage.incidents import Incident
from chaos.triage.lifetime import Lifetime
from chaos.triage.lines import Line, LogPosition, LogWriter
from chaos.triage.tracebacks import OpenTraceback, begin
from chaos.triage.wording import Marker, find_marker

MAX_OPEN_TRACEBACKS = 64
_HEADER = "Traceback (most recent call last):"
_MAX_REMEMBERED = 256
# How long a traceback waits for more, in seconds and in other writers' lines.
_WHOLE_WAITS = (1.0, 200)
_UNFINISHED_WAITS = (10.0, 2000)
_MESSAGE_WAITS_LINES = 4
# A server has one process of each of these names, so another pid is another server.
_ONE_OF_A_KIND = re.compile(r"APIServer|EngineCore(?:_\w+)?")
_ROUTINE: set[Marker] = {
    *("launch", "engine_init", "ready"),
    *("stop_requested", "stop_underway", "closing", "exited"),
    *("waiting", "progress"),
}


class ServerLog:
    def __init__(self, found: list[Incident]) -> None:
        self.traces: dict[LogWriter, OpenTraceback] = {}
        self._found = found
        self._life = Lifetime(found)
        self._seen: dict[tuple[Marker, str], LogPosition] = {}
        self._pids: dict[str, set[str]] = {}
        self._exited = False

    def hungry(self, line: int) -> bool:
        """Whether any line, however plain, may belong to an open traceback or a crash."""
        for trace in self.traces.values():
            patience = _UNFINISHED_WAITS[1] if trace.expecting else _MESSAGE_WAITS_LINES
            if trace.hungry and line - trace.last_line <= patience:
                return True
        return self._life.hungry(line)

    def read(self, line: Line, place: LogPosition) -> None:
        writer = line.writer
        new_pid = writer.pid and writer.pid not in self._pids.get(writer.process, ())
        if new_pid and _ONE_OF_A_KIND.fullmatch(writer.process):
            self._on_new_pid(writer, place)
        chatter = line.level in ("INFO", "DEBUG")
        # Source code in a traceback is indented, and may quote any marker. kubectl indents too.
        is_code = line.text.startswith(("   ", "  File", 'File "', "|  ", "| File"))
        if not is_code or line.text.endswith(" OOMKilled"):
            found = find_marker(line.text, header_known=bool(line.level))
            if found and not (chatter and _needs_error_level(*found)):
                self._on_marker(*found, line, place)
                if not line.text.endswith(_HEADER):
                    return
                # Up to 0.8, the traceback starts on the marker's own line.
                line = Line(writer, _HEADER, line.level, line.clock)
        trace = self.traces.get(writer)
        is_loose = not line.level and not (trace and trace.expecting and trace.headed)
        if not chatter and not (is_loose and self._life.on_crash_output(line.text, place)):
            self._on_text(line, place)

    def _on_text(self, line: Line, place: LogPosition) -> None:
        trace = self.traces.get(line.writer)
        if trace and _is_stale(trace, place.line):
            self._finish(trace)
            trace = None
        new = trace.add(line, place) if trace else begin(line, place)
        if not new:
            return
        for other in list(self.traces.values()):
            if other is trace or _is_stale(other, place.line):
                self._finish(other)
        if len(self.traces) >= MAX_OPEN_TRACEBACKS:
            self._finish(next(iter(self.traces.values())))
        self.traces[line.writer] = new
        new.announced_fatal = self._life.announces(new)

    def _on_marker(self, marker: Marker, message: str, line: Line, place: LogPosition) -> None:
        key = marker, line.writer.process
        if marker in ("launch", "engine_init", "ready"):
            self._finish_whole_traces()
            death = self._life.death
            # While one engine of several fails to start, the others are still starting.
            same_start = death and death.starting and marker != "launch" and key not in self._seen
            if self._life.over and not same_start:
                self.restart(place.line)
            if marker == "ready":
                self._life.on_marker(marker, message, line, place)
        elif marker == "stop_underway":
            self._finish_whole_traces()
            self._life.on_stop_underway(message, place)
        elif marker == "exited":
            self._exited = True
        else:
            # An engine says only once that it dies, so this log lacks the start between two.
            earlier = self._seen.get(key) if marker in ("fatal", "process_lost") else None
            if earlier and self._is_another_death(marker, earlier, place):
                self.restart(place.line)
            self._life.on_marker(marker, message, line, place)
        if len(self._seen) < _MAX_REMEMBERED:
            self._seen.setdefault(key, place)

    def _is_another_death(self, marker: Marker, earlier: LogPosition, place: LogPosition) -> bool:
        clocks = earlier.clock is not None and place.clock is not None
        return self._exited or (marker == "fatal" and clocks and not earlier.near(place, 660, 0))

    def _on_new_pid(self, writer: LogWriter, place: LogPosition) -> None:
        if writer.process in self._pids:
            self._finish_whole_traces()
            if self._life.over:
                self.restart(place.line)
        if len(self._pids) < _MAX_REMEMBERED:
            pids = self._pids.setdefault(writer.process, set())
            if len(pids) >= _MAX_REMEMBERED:
                pids.clear()
            pids.add(writer.pid)

    def _finish_whole_traces(self) -> None:
        for trace in list(self.traces.values()):
            if not trace.expecting:
                self._finish(trace)

    def _finish(self, trace: OpenTraceback) -> None:
        del self.traces[trace.writer]
        reading = read_trace(trace)
        # Frames with neither header nor exception are a stack dump or a warning, unless vLLM
        # logged them as an error of the engine's, or an excerpt starts with them.
        is_error = (trace.level == "ERROR" or trace.lost_its_head) and reading.role != "other"
        if trace.headed or trace.chain or is_error:
            self._life.on_trace(trace, reading)

    def flush(self, now: float) -> None:
        for trace in list(self.traces.values()):
            if now - trace.last_at >= (_UNFINISHED_WAITS if trace.expecting else _WHOLE_WAITS)[0]:
                self._finish(trace)
        self._life.settle(now, still_printing=bool(self.traces))

    def restart(self, last_line: int) -> None:
        for trace in list(self.traces.values()):
            self._finish(trace)
        self._life.end(last_line)
        self._life.settle(math.inf)
        self._life = Lifetime(self._found)
        self._seen.clear()
        self._pids.clear()
        self._exited = False


def _is_stale(trace: OpenTraceback, line: int) -> bool:
    return line - trace.last_line > (_UNFINISHED_WAITS if trace.expecting else _WHOLE_WAITS)[1]


def _needs_error_level(marker: Marker, message: str) -> bool:
    """At INFO level, such words can only be a prompt or an answer that is being logged."""
    return marker not in _ROUTINE and not message.startswith("Request ")
