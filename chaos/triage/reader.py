"""The log reader: bytes in, incidents out."""

from bisect import bisect_left

from chaos.triage.blocks import Blocks, notable_lines
from chaos.triage.incidents import Incident
from chaos.triage.lines import Place
from chaos.triage.prefixes import Prefixes
from chaos.triage.server import Server

MOST_SERVERS = 64


class Triage:
    """Reads one log. Each method returns the incidents that it completed, in the log's order.

    `now` is any clock in seconds. It stamps incidents, and tells `flush` what has gone quiet.
    """

    def __init__(self) -> None:
        self._blocks = Blocks()
        self._prefixes = Prefixes()
        self._found: list[Incident] = []
        self._server = Server(self._found)
        self._servers: dict[str, Server] = {"": self._server}
        self._line = 1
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
            server.restart()
        return self._take()

    def close(self) -> list[Incident]:
        """Completes everything, at the end of the log."""
        return self.server_restarted()

    def _take(self) -> list[Incident]:
        found = sorted(self._found, key=lambda incident: incident.line)
        self._found.clear()
        return found

    def _read_block(self, block: bytes) -> None:
        notable = [*notable_lines(block), len(block)]
        start = 0
        while start < len(block):
            if not self._hungry():
                skip_to = notable[bisect_left(notable, start)]
                self._count_lines(block, start, skip_to)
                start = skip_to
                if start == len(block):
                    break
            end = block.index(b"\n", start) + 1
            self._read_line(block[start:end].decode(errors="replace").strip("\r\n\ufeff\0"))
            self._count_lines(block, start, end)
            start = end

    def _count_lines(self, block: bytes, start: int, end: int) -> None:
        self._line += block.count(b"\n", start, end)
        if block.find(b"\r", start, end) >= 0:
            self._line -= block.count(b"\r\n", start, end)

    def _hungry(self) -> bool:
        for server in self._servers.values():
            if server.traces and server.hungry(self._line):
                return True
        return self._prefixes.mid_line

    def _read_line(self, raw: str) -> None:
        for line in self._prefixes.parse(raw):
            self._server_of(line.writer.origin).read(line, Place(self._line, self._now, line.clock))

    def _server_of(self, origin: str) -> Server:
        """A line without a container's name belongs to the server that wrote last."""
        if not origin:
            return self._server
        if origin not in self._servers:
            if len(self._servers) > MOST_SERVERS:
                self._servers.pop(next(iter(self._servers))).restart()
            # An excerpt's first line often lacks its prefix.
            nameless = "" in self._servers
            self._servers[origin] = self._servers.pop("") if nameless else Server(self._found)
        self._server = self._servers[origin]
        return self._server
