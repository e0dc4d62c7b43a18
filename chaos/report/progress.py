"""What the terminal shows while a soak runs."""

import shlex
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import anyio
from rich.console import Console
from rich.live import Live
from rich.text import Text

from chaos import clock, events
from chaos.checks.judge import Judge
from chaos.checks.logged_errors import NO_LOG
from chaos.checks.outages import Outage
from chaos.checks.recovery import ATTEMPTS
from chaos.durations import format_duration
from chaos.text import printable, shorten

_OUTAGE_NAMES = {
    "death": "Engine death",
    "hang": "Hang",
    "stop": "Shutdown",
    "unreachable": "Lost connection",
}


def plain_console() -> Console:
    """Nothing that it prints is read as markup."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class Progress:
    def __init__(
        self, judge: Judge, elapsed: Callable[[], float], folder: Path, metrics_url: str
    ) -> None:
        self._judge = judge
        self._history = judge.history
        self._elapsed = elapsed
        self._whereabouts = f"Run folder {folder}, metrics at {metrics_url}"
        self._console = plain_console()
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._announced: set[str] = set()

    def announce(self, event: events.Event, outage: Outage | None) -> None:
        lines = [*([_outage_line(outage)] if outage else []), *self._event_lines(event)]
        for finding in self._judge.findings():
            if finding.signature not in self._announced:
                self._announced.add(finding.signature)
                label = "waived" if finding.waived else finding.severity
                lines.append(f"New {label} finding {finding.signature}: {finding.summary}")
        for line in lines:
            self._say(line)

    async def keep_showing(self) -> None:
        """One line that is redrawn on a terminal; elsewhere a line now and then."""
        if self._console.is_interactive:
            self._live.start()
        while True:
            if self._live.is_started:
                self._live.update(Text(self._status(), overflow="ellipsis"), refresh=True)
                await anyio.sleep(0.5)
            else:
                await anyio.sleep(10 if self._elapsed() < 600 else 60)
                self._say(self._status())

    def close(self) -> None:
        self._live.stop()

    def _say(self, line: str) -> None:
        self._console.print(f"{time.strftime('%H:%M:%S')} {printable(line)}")

    def _status(self) -> str:
        history = self._history
        if history.load is None:
            waited = clock.now() - (history.started.at if history.started else clock.now())
            return f"Waiting for the server's first token ({format_duration(round(waited))})"
        duration = history.scenario.duration
        parts = [
            format_duration(round(self._elapsed()))
            + (f" of {format_duration(duration)}" if duration else ""),
            ", ".join(
                f"{history.total(o):,} {o}"
                for o in events.OUTCOMES
                if o == "ok" or history.total(o)
            ),
            f"deaths {history.deaths.total()}",
            f"findings {len(self._announced)}",
        ]
        if history.outage:
            down_for = round(clock.now() - history.outage.began)
            parts.append(f"server down for {format_duration(down_for)}")
        else:
            parts += [fault.fault for fault in history.open_faults]
        return " | ".join(parts)

    def _event_lines(self, event: events.Event) -> Iterator[str]:
        history = self._history
        match event:
            case events.RunStarted():
                yield f"Scenario {event.scenario_name}, seed {event.scenario.seed}"
                yield self._whereabouts
                command = shorten(shlex.join(event.server_command), 400)
                yield f"Launching {command}" if command else f"Attaching to {event.url}"
            case events.Skipped():
                yield f"Skipping the {event.kind} {event.name}. {event.reason}"
            case events.LoadStarted():
                faults = ", ".join(event.faults) or "none"
                yield f"Load on {event.model}: {', '.join(event.workloads)}. Faults: {faults}"
                if not history.sees_cancellations:
                    yield f"CancelledErrors: not observed. {NO_LOG}"
            case events.FaultFired():
                yield f"Fault {event.fault}"
            case events.FaultEnded():
                how = "is over" if event.took_effect else "missed"
                yield f"Fault {event.fault} {how}: {event.detail}"
            case events.DownSign() if history.outage and len(history.outage.signs) == 1:
                yield f"The server is down; load is held. {event.detail}"
            case events.Aftermath() if history.started and not history.started.server_command:
                limit = format_duration(ATTEMPTS * history.scenario.timeouts.startup_limit)
                yield f"Its own supervisor must bring the server back. Waiting up to {limit}."
            case events.ServerUp() if history.outages:
                down_for = event.at - history.outages[-1].began
                yield f"The server is back after {format_duration(down_for)}"
            case events.Sight() if event.reason and not event.seeing:
                yield f"Not observing the {event.source}: {event.reason}"


def _outage_line(outage: Outage) -> str:
    origin = f"injected by {outage.fault}" if outage.injected_by else "unplanned"
    return f"{_OUTAGE_NAMES[outage.kind or 'unreachable']} ({origin})"
