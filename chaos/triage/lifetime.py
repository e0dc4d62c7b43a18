"""One server process from its start to its end: it dies once, stops once, or goes on."""

from collections import deque

from msgspec import Struct

from chaos.triage.causes import Reading
from chaos.triage.death import Death
from chaos.triage.hang import Hang
from chaos.triage.incidents import Incident, detail_of
from chaos.triage.known import is_symptom
from chaos.triage.lines import Line, LogPosition, LogWriter
from chaos.triage.messages import cause_in, request_ids
from chaos.triage.tracebacks import OpenTraceback
from chaos.triage.wording import Marker

# How far apart, in seconds and in lines, a cause and its death may be.
_CLOSE = (30, 400)
# Peers of a failed worker wait for it until a timeout of five or ten minutes.
_WITHIN_A_TIMEOUT = (660, 4000)
_QUIET_SECONDS = 2.0
_MAX_SUSPECTS = 32
# With more lines than this after a failed step and no death, the engine has outlived it.
_LAST_LINES = 100


class _Suspect(Struct):
    """A worker's exception, held back until we know whether the engine outlives it."""

    incident: Incident
    place: LogPosition
    in_step: bool
    last_line: int = 0
    is_cut: bool = False
    reported: bool = False


class Lifetime:
    def __init__(self, found: list[Incident]) -> None:
        self.death: Death | None = None
        self._found = found
        self._stop: Incident | None = None
        self._stop_place: LogPosition | None = None
        self._stop_requested = self._stop_reported = False
        self._process_lost = False
        self._announced: tuple[LogWriter, int] | None = None
        self._dump: tuple[LogPosition, tuple[str, ...]] | None = None
        self._hang: Hang | None = None
        self._suspects: deque[_Suspect] = deque()

    @property
    def over(self) -> bool:
        return self.death is not None or self._stop is not None

    def on_marker(self, marker: Marker, message: str, line: Line, place: LogPosition) -> None:
        if marker in ("stop_requested", "closing"):
            self._begin_stop(place, message, requested=marker == "stop_requested")
        elif marker == "dump":
            self._dump = place, request_ids(message)
        elif marker == "native_detail":
            crash = self.death.crash if self.death else None
            if self.death and crash and crash.hungry(place.line):
                if fuller := crash.add_what(message):
                    self.death.offer(*fuller, "")
                self.death.add_marker(message, place.at)
        elif marker == "maybe_killed":
            # Any Python program has this name, so the line only explains a death that others tell.
            killed = Incident("exception", place.at, (marker,), cause_in(message), "")
            self._hold(_Suspect(killed, place, in_step=True, reported=True))
        elif marker == "waiting":
            self._hang = self._hang or Hang(message, place)
            self._hang.add(place)
        elif marker in ("progress", "ready"):
            self._hang = None
        else:
            self._on_death_marker(marker, message, line, place)

    def hungry(self, line: int) -> bool:
        """Whether a crash handler may still be printing."""
        return self.death is not None and self.death.crash.hungry(line)

    def on_crash_output(self, text: str, place: LogPosition) -> bool:
        """Whether the text belongs to a crash."""
        death = self.death
        if death is None or not self.hungry(place.line):
            return False
        if not death.crash.add_frame(text, place.line):
            if not (fuller := death.crash.add_message(text)):
                return False
            death.offer(*fuller, "")
        death.last_at = max(death.last_at, place.at)
        return True

    def on_stop_underway(self, message: str, place: LogPosition) -> None:
        """An excerpt that lacks the start of a stop may have made the stop look like a death."""
        death = self.death
        doubtful = death and not (death.reported or death.cause or self._process_lost)
        if death and doubtful and self._stop is None and death.place.near(place, *_CLOSE):
            self.death = None
        self._begin_stop(place, message, requested=True)

    def _on_death_marker(
        self, marker: Marker, message: str, line: Line, place: LogPosition
    ) -> None:
        if marker in ("fatal", "failed_to_start"):
            self._announced = line.writer, place.line
        if self._stopped_before(place) and not self.death:
            return
        death = self._die(place, starting=marker == "failed_to_start")
        death.add_marker(message, place.at)
        self._process_lost |= marker != "already_dead"
        if (cause := cause_in(message)) and place.near(death.place, *_CLOSE):
            death.offer(cause, place, "")
            if marker == "native_crash" or cause.message.endswith(":"):
                death.crash.begin(cause, place)

    def announces(self, trace: OpenTraceback) -> bool:
        """Whether the line before this traceback called it fatal."""
        if not self._announced:
            return False
        writer, line = self._announced
        reach = 200 if writer.logger else 1
        return writer == trace.writer and 0 <= trace.place.line - line <= reach

    def on_trace(self, trace: OpenTraceback, reading: Reading) -> None:
        place = trace.place
        stopped = self._stopped_before(place)
        going_down = stopped or bool(self.death and self.death.place.line < place.line)
        ended_before = going_down and not (self.death and self.death.starting)
        if reading.role == "interrupt":
            self._begin_stop(place, "KeyboardInterrupt", requested=True)
        elif reading.role == "fatal" or (reading.role == "exit_on_error" and not ended_before):
            self._on_fatal(trace, reading, stopped=stopped)
        elif reading.role == "exit" or (going_down and self._is_echo(reading)):
            return
        elif reading.role in ("other", "exit_on_error"):
            self._found.append(_incident(trace, reading, aftermath=going_down))
        else:
            incident = _incident(trace, reading, aftermath=going_down)
            in_step = reading.role == "worker_step"
            self._hold(_Suspect(incident, place, in_step, trace.last_line, trace.is_cut))

    def _on_fatal(self, trace: OpenTraceback, reading: Reading, *, stopped: bool) -> None:
        cause = reading.cause
        telling = cause is not None and not is_symptom(cause)
        # Stopping the engine makes those who wait for it say that it is dead.
        if stopped and not self.death and not telling:
            return
        death = self._die(trace.place, starting=reading.starting)
        death.last_at = max(death.last_at, trace.last_at)
        if death.reported and telling and not death.cause:
            # Too late for the death's own report, but it must not be lost.
            self._found.append(_incident(trace, reading, aftermath=True))
        death.offer(cause, trace.place, trace.excerpt.text())
        death.incomplete |= trace.is_cut and death.cause is cause

    def _is_echo(self, reading: Reading) -> bool:
        """A server that goes down cancels its tasks, and hands its cause to every request."""
        ours, its = reading.cause, self.death and self.death.cause
        repeats = ours and its and (ours.type, ours.message) == (its.type, its.message)
        return reading.kind == "cancelled_error" or bool(repeats)

    def _hold(self, suspect: _Suspect) -> None:
        for held in self._suspects:
            # Every rank prints the exception, and some releases print it twice.
            same = held.incident.signature == suspect.incident.signature
            if same and held.place.near(suspect.place, 1, 400):
                return
        self._suspects.append(suspect)
        if len(self._suspects) > _MAX_SUSPECTS:
            self._blame_suspects()
        if len(self._suspects) > _MAX_SUSPECTS:
            self._release(self._suspects.popleft())

    def _die(self, place: LogPosition, *, starting: bool) -> Death:
        if self.death is None:
            self.death = Death(place)
        self.death.starting |= starting
        if self._dump and self._dump[0].near(self.death.place, *_CLOSE):
            self.death.request_ids = self.death.request_ids or self._dump[1]
        return self.death

    def _begin_stop(self, place: LogPosition, text: str, *, requested: bool) -> None:
        if self._stop is None or (requested and not self._stop_requested):
            self._stop_place, self._stop_requested = place, requested
            why = ("requested" if requested else "no-reason-given",)
            self._stop = Incident("orderly_stop", place.at, why, None, text[:500], place.number)

    def _stopped_before(self, place: LogPosition) -> bool:
        began = self._stop_place
        if began is None or place.line < began.line:
            return False
        # Any uvicorn that shares the log says "Shutting down", so that excuses only what is near.
        return self._stop_requested or began.near(place, *_CLOSE)

    def _blame_suspects(self) -> None:
        death = self.death
        if death is None or death.reported:
            return
        waited = death.cause is not None and is_symptom(death.cause)
        died = death.place
        for suspect in list(self._suspects):
            reach = _WITHIN_A_TIMEOUT if waited and suspect.in_step else _CLOSE
            related = suspect.in_step or waited or death.starting
            if related and suspect.place.near(died, *reach):
                death.offer(suspect.incident.root_cause, suspect.place, suspect.incident.excerpt)
                death.incomplete |= suspect.is_cut and death.cause is suspect.incident.root_cause
                self._suspects.remove(suspect)

    def _release(self, suspect: _Suspect) -> None:
        if not suspect.reported:
            suspect.reported = True
            self._found.append(suspect.incident)

    def end(self, last_line: int) -> None:
        """A log that ends on a failed step has been cut before the death."""
        if self.death:
            return
        for suspect in self._suspects:
            is_last = suspect.in_step and last_line - suspect.last_line <= _LAST_LINES
            excused = suspect.reported or suspect.incident.aftermath or suspect.incident.warning
            if is_last and not (excused or self._stop_requested):
                self._die(suspect.place, starting=suspect.incident.starting).incomplete = True
                return
        # vLLM dumps a step only when it has failed.
        if self._dump and last_line - self._dump[0].line <= _LAST_LINES and not self._stop:
            self._die(self._dump[0], starting=False).incomplete = True
        elif self._hang and (hang := self._hang.report()):
            self._found.append(hang)

    def settle(self, now: float, *, still_printing: bool = False) -> None:
        """Reports what has been quiet for long enough. With infinity, reports everything."""
        death = self.death
        if death and not death.reported:
            if not death.settled(now, still_printing=still_printing):
                return
            self._blame_suspects()
            self._found.append(death.report())
        for suspect in self._suspects:
            if now - suspect.place.at >= _QUIET_SECONDS:
                self._release(suspect)
        stop = self._stop
        if stop and not death and not self._stop_reported and now - stop.at >= _QUIET_SECONDS:
            self._stop_reported = True
            self._found.append(stop)


def _incident(trace: OpenTraceback, reading: Reading, *, aftermath: bool) -> Incident:
    cause = reading.cause
    unknown = "group-not-printed" if trace.chain else "cut-off"
    return Incident(
        kind=reading.kind,
        at=trace.place.at,
        detail=detail_of(cause) if cause else (unknown,),
        root_cause=cause,
        excerpt=trace.excerpt.text(),
        line=trace.place.number,
        note=reading.note,
        cancelled_as_context=reading.cancelled_as_context,
        starting=reading.starting and reading.role == "worker_step",
        aftermath=aftermath,
        warning=trace.warning,
        handled=_is_handled(trace),
    )


def _is_handled(trace: OpenTraceback) -> bool:
    if not trace.chain:
        return False
    last = trace.chain[-1]
    # A stack starts at the frame that caught the exception.
    caught_in = last.stack.lstrip().partition("\n")[0]
    unparsed = last.type == "JSONDecodeError" and caught_in.endswith(" in extract_tool_calls")
    # Older releases log it when they refuse the pictures with which we try every server.
    refused = "is not a multimodal model" in last.message or "image(s) may be" in last.message
    return unparsed or refused or last.type == "VLLMValidationError"
