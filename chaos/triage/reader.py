"""The log reader: bytes in, incidents out."""

from chaos.triage.blocks import LineBlocks, Notable, frames_after
from chaos.triage.decoration import undecorated
from chaos.triage.incidents import Incident
from chaos.triage.lines import Line, LogPosition
from chaos.triage.prefixes import Prefixes
from chaos.triage.server import ServerLog

MAX_SERVERS = 64


class Triage:
    """Reads one log. Each method returns the incidents that it completed, in the log's order.

    `now` is any clock in seconds. It stamps incidents, and tells `flush` what has gone quiet.
    """

    def __init__(self) -> None:
        self._blocks = LineBlocks()
        self._prefixes = Prefixes()
        self._found: list[Incident] = []
        self._server = ServerLog(self._found)
        self._servers: dict[str, ServerLog] = {"": self._server}
        self._line = 1
        self._lone_crs = 0
        self._now = 0.0

    def feed(self, data: bytes, now: float) -> list[Incident]:
        """Takes the log's next bytes, split anywhere."""
        self._now = now
        for block in self._blocks.feed(data):
            self._read_block(block)
        return self._take()

    def flush(self, now: float) -> list[Incident]:
        """Completes what has gone quiet. On a live log, call it about twice a second."""
        for server in self._servers.values():
            server.flush(now)
        return self._take()

    def server_restarted(self) -> list[Incident]:
        """Completes everything. What follows is a new server, whose death counts again."""
        self._read_block(self._blocks.rest())
        for server in self._servers.values():
            server.restart(self._line)
        return self._take()

    def close(self) -> list[Incident]:
        """Completes everything, at the end of the log."""
        return self.server_restarted()

    def _take(self) -> list[Incident]:
        found = sorted(self._found, key=lambda incident: incident.line)
        self._found.clear()
        return found

    def _read_block(self, block: bytes) -> None:
        notable = Notable(block)
        start = 0
        while start < len(block):
            if not self._hungry():
                skip_to = notable.after(start)
                self._count_lines(block, start, skip_to)
                start = skip_to
                if start == len(block):
                    break
            end = block.index(b"\n", start) + 1
            lines = self._prefixes.parse(_decode(block[start:end]))
            for line in lines:
                place = LogPosition(self._line, self._line - self._lone_crs, self._now, line.clock)
                self._server_of(line.writer.origin).read(line, place)
            if len(lines) == 1 and lines[0].text.lstrip(" |").startswith('File "'):
                end = self._read_frames(lines[0], block, start) or end
            self._count_lines(block, start, end)
            start = end

    def _read_frames(self, first: Line, block: bytes, start: int) -> int | None:
        """Takes the frames after `first` at once, as they are most of a log full of errors."""
        trace = self._server.traces.get(first.writer)
        if trace is None or trace.last_line != self._line:
            return None
        run = frames_after(block, start, first.text)
        if run is None:
            return None
        text, end = run
        trace.add_frames(undecorated(text))
        trace.last_line += text.count("\n") + 1
        return end

    def _count_lines(self, block: bytes, start: int, end: int) -> None:
        self._line += block.count(b"\n", start, end)
        if block.find(b"\r", start, end) >= 0:
            self._lone_crs += block.count(b"\r\n", start, end)

    def _hungry(self) -> bool:
        for server in self._servers.values():
            if server.hungry(self._line):
                return True
        return self._prefixes.mid_line

    def _server_of(self, origin: str) -> ServerLog:
        """A line without a container's name belongs to the server that wrote last."""
        if not origin or origin.endswith(" systemd"):
            return self._server
        if origin not in self._servers:
            if len(self._servers) > MAX_SERVERS:
                self._servers.pop(next(iter(self._servers))).restart(self._line)
            # An excerpt's first line often lacks its prefix.
            nameless = "" in self._servers
            self._servers[origin] = self._servers.pop("") if nameless else ServerLog(self._found)
        self._server = self._servers[origin]
        return self._server


def _decode(line: bytes) -> str:
    # Truncating a log that is still being written leaves zero bytes before its next line.
    return line.decode(errors="replace").strip("\r\n\ufeff\0")
