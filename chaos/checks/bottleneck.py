"""Says so when the tester, and not the server, is what limits a run."""

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, Tally
from chaos.state.symptoms import OUT_OF
from chaos.util.durations import format_duration
from chaos.util.errors import Shortage

_SATURATED = 0.9
_LATE = 0.1
# A start, a burst or a neighbour on the machine strains any tester for a moment.
_SHORTEST, _SMALLEST_SHARE = 30.0, 0.1
_NOT_THE_SERVERS = "It is about the tester, so it never fails a run."
_SHORTAGES: dict[Shortage, tuple[str, str]] = {
    "files": (
        "file descriptors",
        "Raise the hard limit (ulimit -Hn, or LimitNOFILE), add --workers, or lower --users.",
    ),
    "ports": (
        "local ports",
        "Widen net.ipv4.ip_local_port_range, set net.ipv4.tcp_tw_reuse=1, drop fewer "
        "connections, or send from more machines.",
    ),
}

TESTER = FindingKind(
    "tester",
    "warning",
    "The tester, and not the server, limited the run.",
    "The server got less load than was asked for. This never fails a run.",
    "Give the tester more of what it lacked, add --workers, or lower --users.",
    replay="never",
)


def is_saturated(tally: Tally) -> bool:
    """Then its latencies hold time in which chunks waited for us."""
    return tally.effort.busiest >= _SATURATED


def is_late(tally: Tally) -> bool:
    return tally.lag > _LATE


class Bottleneck(Check):
    name = "bottleneck"
    summary = "The tester itself has enough CPU, file descriptors and ports."

    _load_seconds = _saturated_for = _late_for = 0.0

    def observe(self, event: Event) -> None:
        if not isinstance(event, Tally):
            return
        for shortage, (what, remedy) in _SHORTAGES.items():
            count = event.effort.shortages.get(shortage, 0)
            count += sum(each.requests for each in event.counts if each.symptom == OUT_OF[shortage])
            if count:
                summary = f"The tester ran out of {what}, so some requests never left it."
                self._say(shortage, summary, remedy, count)
        seconds = max(0.0, event.load_seconds - self._load_seconds)
        self._load_seconds = event.load_seconds
        if is_saturated(event):
            self._saturated_for += seconds
            if self._is_long(self._saturated_for):
                lasted = format_duration(self._saturated_for)
                summary = f"A load process used a whole core for {lasted}, so the tester limited "
                summary += "the load. Latencies of that time are not judged."
                self._say("cpu", summary, "Add --workers, or lower --users.")
        elif is_late(event):
            self._late_for += seconds
            if self._is_long(self._late_for):
                lasted = format_duration(self._late_for)
                summary = f"For {lasted}, the load's event loop kept running over {_LATE:g} s late."
                summary += " That time is not held against the server."
                self._say("lag", summary, "Give the tester cores of its own, or add --workers.")

    def _is_long(self, seconds: float) -> bool:
        return seconds >= max(_SHORTEST, _SMALLEST_SHARE * self._load_seconds)

    def _say(self, what: str, summary: str, remedy: str, count: int = 1) -> None:
        finding = self.report_finding(TESTER, detail=what, count=count, advice=remedy)
        finding.summary, finding.allowance = summary, _NOT_THE_SERVERS
