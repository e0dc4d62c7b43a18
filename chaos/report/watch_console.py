"""What a watch prints: a line when something happens, and nothing otherwise."""

import time
from collections.abc import Iterator
from contextlib import suppress

from chaos import events
from chaos.evaluate.replica_evaluator import ReplicaEvaluator
from chaos.report.event_lines import event_lines, outage_line
from chaos.util.text import printable, shorten


class WatchConsole:
    def __init__(self, evaluator: ReplicaEvaluator, metrics_url: str) -> None:
        self._evaluator = evaluator
        self._history = evaluator.history
        self._metrics_url = metrics_url
        self._standing: set[str] = set()
        self._hangs = 0

    def say(self, line: str) -> None:
        # A full disk behind the output must not end the watch.
        with suppress(OSError):
            stamp = time.strftime("%Y-%m-%d %H:%M:%S")
            print(stamp, printable(line), flush=True)

    def announce(self, event: events.Event) -> None:
        if isinstance(event, events.ServerSample):
            return
        findings = {found.signature: found for found in self._evaluator.findings()}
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
                if not (history.sources.show_cancellations or "log" in history.sources.status):
                    yield "CancelledErrors: not observed. Pass --server-log FILE."
            case events.OutageStarted():
                yield f"The server is down. {event.outage.first_sign.detail}"
            case events.OutageClassified(outage=outage):
                self._hangs += outage.kind == "hang"
                cause = outage.cause
                why = f": {cause.type}: {shorten(cause.message, 300)}" if cause else ""
                yield outage_line(outage) + why
            case events.OutageEnded() | events.SourceStatus() | events.LogChecked():
                yield from event_lines(event, history)
            case events.RunEnded(ending="stopped"):
                hangs = self._hangs
                seen = history.sources.show_cancellations
                cancelled = history.cancelled_errors.total() if seen else "not observed"
                deaths = history.outages.deaths.total()
                yield f"Stopped. Deaths: {deaths}. Hangs: {hangs}. CancelledErrors: {cancelled}."
