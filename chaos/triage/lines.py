"""A log line with its prefixes taken apart."""

from msgspec import Struct


class LogWriter(Struct, frozen=True, cache_hash=True):
    """Who wrote a line. The lines of one traceback share a writer."""

    origin: str = ""  # The container, pod or unit, where a log merges several.
    process: str = ""
    pid: str = ""
    logger: str = ""  # "core.py:517", where every line of the message carries it.


class Line(Struct):
    writer: LogWriter
    text: str
    level: str = ""
    clock: int | None = None  # Seconds into the year, by vLLM's own timestamp.


class LogPosition(Struct, frozen=True):
    """Where something is in the log, and when it arrived."""

    line: int  # A lone CR ends a line too.
    number: int  # As an editor counts lines.
    at: float
    clock: int | None = None

    def near(self, other: "LogPosition", seconds: float, lines: int) -> bool:
        """Judged by the log's own clock where both have one, or else by lines."""
        if self.clock is not None and other.clock is not None:
            return abs(self.clock - other.clock) <= seconds
        return abs(self.line - other.line) <= lines and abs(self.at - other.at) <= seconds
