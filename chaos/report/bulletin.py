"""What a watch prints: a line when something happens, and nothing otherwise."""

import time
from collections.abc import Iterator
from contextlib import suppress

from chaos import events
from chaos.checks.judge import Judge
from chaos.checks.outages import Outage
from chaos.report.news import event_lines, outage_line
from chaos.text import printable, shorten


class Bulletin:
    def __init__(self, judge: Judge, metrics_url: str) -> None:
        self._judge = judge
        self._history = judge.history
        self._metrics_url = metrics_url
        self._standing: set[str] = set()

    def say(self, line: str) -> None:
        # A full disk behind the output must not end the watch.
        with suppress(OSError):
            stamp = time.strftime("%Y-%m-%d %H:%M:%S")
            print(stamp, printable(line), flush=True)

    def announce(self, event: events.Event, outage: Outage | None) -> None:
        if isinstance(event, events.ServerSample):
            return
        if outage:
            cause = outage.cause
            why = f": {cause.type}: {shorten(cause.message, 300)}" if cause else ""
            self.say(outage_line(outage) + why)
        findings = {found.signature: found for found in self._judge.findings()}
        for signature, finding in findings.items():
            if signature not in self._standing and not finding.waived:
                self.say(f"New finding {signature}: {finding.summary}")
        # A leak is withdrawn when it levels off, and is news again if it returns.
        self._standing = set(findings)
        for line in self._lines(event):
            self.say(line)

    def _lines(self, event: events.Event) -> Iterator[str]:
        history = self._history
        match event:
            case events.RunStarted():
                yield f"Watching {event.url}, metrics at {self._metrics_url}"
                yield "It sends no load and no faults, but asks for one token about every 30 s."
            case events.LoadStarted():
                yield f"Serving {event.model}, vLLM {event.server_version or 'of unknown version'}"
                if not (history.sees_cancellations or "log" in history.sight):
                    yield "CancelledErrors: not observed. Pass --server-log FILE."
            case events.DownSign() if history.outage and len(history.outage.signs) == 1:
                yield f"The server is down. {event.detail}"
            case events.ServerUp() | events.Sight() | events.LogChecked():
                yield from event_lines(event, history)
            case events.RunEnded(ending="stopped"):
                hangs = self._judge.meters.outages["hang", False]
                seen = history.sees_cancellations
                cancelled = history.cancelled_errors.total() if seen else "not observed"
                deaths = history.deaths.total()
                yield f"Stopped. Deaths: {deaths}. Hangs: {hangs}. CancelledErrors: {cancelled}."
