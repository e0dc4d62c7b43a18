"""Takes off what containers, supervisors, vLLM and terminals put around a message."""

import re
from collections import deque

from chaos.triage.blocks import LONGEST_LINE
from chaos.triage.decoration import undecorated
from chaos.triage.lines import Line, LogWriter
from chaos.triage.records import parse_record

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_DATE_TIME = rf"\d{{4}}-\d\d-\d\d[T ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?"
_LEVEL = r"DEBUG|INFO|WARNING|ERROR|CRITICAL"
# Such as "VllmWorker rank=0" and "VllmWorker TP0 EP0". Ray leaves it out until an actor has one.
_NAME = r"(?:[\w:.=-]{1,60}+ ){0,5}"
_PROCESS = rf"\((?P<process>{_NAME})pid=(?P<pid>\d+)(?:, ip=[^)]{{1,45}})?\) ?"
_VLLM_HEADER = (
    rf"(?P<level>{_LEVEL}) +(?:\d{{4}}-)?(?P<clock>\d\d-\d\d \d\d:\d\d:\d\d)(?:[.,]\d+)? "
    r"\[?(?P<logger>[^\s\]]{1,200}:\d+)\] ?"
)
_PREFIX = re.compile(
    "|".join(
        (
            _PROCESS,
            _VLLM_HEADER,
            rf"(?P<plain_level>{_LEVEL}):(?:[\w.]+:(?!\d)| +)",
            r"\[rank(?P<rank>\d+)\]: ?",
            rf"(?:[A-Z][a-z]{{2}} +\d\d? {_TIME}|{_DATE_TIME}) "
            r"(?P<unit>[\w.-]+ [\w.@-]+)\[\d+\]:(?: |$)",
            rf"{_DATE_TIME}(?: std(?:out|err) (?P<cri>[FP]))?(?:[ \t]|$)",
            r" ?(?P<service>[A-Za-z][\w.-]{0,80}) +\|(?: |$)",
            r"\[(?P<pod>pod/[^\]]{1,200})\] ?",
        )
    )
)
# A supervisor's tag can be anything. It ends where something that we know begins.
_AFTER_TAG = re.compile(
    rf"""[^'"]{{1,200}}?(?=\({_NAME}pid=\d|\[rank\d+\]:|\{{"|"""
    rf"""(?<!LLVM )(?:{_LEVEL})(?: +[\d-]+ {_TIME} \S+\]|: +\S)|"""
    r"""(?P<python>(?:  \+ Exception Group |(?<!Group ))Traceback \(most recent call last\):$|"""
    r"""(?:\+ )?Exception Group Traceback \(most recent call last\):$|"""
    r"""(?:  )?File "[^"]+", line \d+, in \S+$))"""
)
# A group's margin, source code, or an exception that quotes something.
_NOT_A_TAG = re.compile(r"^[\s|+]*(?:Exception Group )?$|^[ |]{4}|(?:Error|Exception)\S*: ")
_VARIES = re.compile(r"(\b[0-9a-f]*\d[0-9a-f]*\b|\d+| +)")
_DEEPEST_STACK = 12
_DEEPEST_JSON = 3
_MAX_REMEMBERED = 4096
_LONGEST_REMEMBERED = 400
_BARE = Line(LogWriter(), "")


class Prefixes:
    def __init__(self) -> None:
        self._tags: deque[re.Pattern[str]] = deque(maxlen=8)
        self._partial = ""
        self._remembered: dict[str, list[Line]] = {}

    @property
    def mid_line(self) -> bool:
        """Whether a container runtime has split a long line, and the rest is still to come."""
        return bool(self._partial)

    def parse(self, raw: str) -> list[Line]:
        """The lines that a raw line holds: none or several where it is a record."""
        if self._partial or len(raw) > _LONGEST_REMEMBERED:
            return self._parse(raw, _BARE, 0)
        # The same frames come again and again, and parsing is most of a line's cost.
        lines = self._remembered.get(raw)
        if lines is None:
            lines = self._parse(raw, _BARE, 0)
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            if not self._partial:
                self._remembered[raw] = lines
        return lines

    def _parse(self, text: str, outer: Line, depth: int) -> list[Line]:
        text = undecorated(text)
        origin, process, pid = outer.writer.origin, outer.writer.process, outer.writer.pid
        level, logger, clock = outer.level, "", None
        for _ in range(_DEEPEST_STACK):
            found = _PREFIX.match(text)
            if not found:
                if text.startswith("{") and depth < _DEEPEST_JSON:
                    inner = self._unwrap(text, LogWriter(origin, process, pid), depth)
                    if inner is not None:
                        return inner
                tag = 0 if level else self._tag_length(text)
                if not tag:
                    break
                text = text[tag:]
                continue
            text = text[found.end() :]
            match found.lastgroup:
                case "pid":
                    process, pid = found["process"].rstrip(), found["pid"]
                case "logger":
                    level, logger, clock = found["level"], found["logger"], _seconds(found["clock"])
                    break
                case "plain_level":
                    # These loggers mark only a message's first line, and say little by level.
                    level = "PLAIN"
                case "rank":
                    process = process or f"rank{found['rank']}"
                case "cri":
                    text = self._join(text, partial=found["cri"] == "P")
                    if self._partial:
                        return []
                case "unit" | "service" | "pod" as name:
                    origin = origin or found[name]
        return [Line(LogWriter(origin, process, pid, logger), text.rstrip(), level, clock)]

    def _unwrap(self, text: str, writer: LogWriter, depth: int) -> list[Line] | None:
        record = parse_record(text)
        if record is None:
            return None
        whole = self._join(record.text, partial=record.partial) if depth == 0 else record.text
        if record.process:
            writer = LogWriter(writer.origin, record.process, record.pid)
        outer = Line(writer, "", record.level)
        parts = whole.replace("\r", "\n").split("\n")
        return [line for part in parts if part for line in self._parse(part, outer, depth + 1)]

    def _join(self, text: str, *, partial: bool) -> str:
        whole = (self._partial + text)[:LONGEST_LINE]
        self._partial = whole if partial else ""
        return "" if partial else whole

    def _tag_length(self, text: str) -> int:
        """Learns a tag from a traceback's telling lines, to take it off the others too."""
        for tag in self._tags:
            if known := tag.match(text):
                return known.end()
        found = _AFTER_TAG.match(text)
        if not found or _NOT_A_TAG.search(found[0]):
            return 0
        if found["python"]:
            self._tags.appendleft(_pattern_of(found[0]))
            self._remembered.clear()
        return found.end()


def _pattern_of(tag: str) -> re.Pattern[str]:
    """Matches `tag` with other numbers and padding, and no more than its last space."""
    parts = _VARIES.split(tag.rstrip())
    varying = [" +" if part.isspace() else r"[a-f]*+\d[0-9a-f]*+" for part in parts]
    body = "".join(varying[i] if i % 2 else re.escape(part) for i, part in enumerate(parts))
    return re.compile(body + r"[ \t]?")


def _seconds(stamp: str) -> int:
    days = int(stamp[:2]) * 31 + int(stamp[3:5])
    return ((days * 24 + int(stamp[6:8])) * 60 + int(stamp[9:11])) * 60 + int(stamp[12:14])
