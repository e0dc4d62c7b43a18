"""What the terminal shows while a soak runs."""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import anyio
from rich.console import Console
from rich.live import Live

from chaos import events
from chaos.evaluate.evaluator import Evaluator
from chaos.report.event_lines import event_lines
from chaos.report.status import Status
from chaos.report.words import label_of, skip_lines
from chaos.util.text import printable


def plain_console() -> Console:
    """Nothing that it prints is read as markup."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class Progress:
    def __init__(
        self, evaluator: Evaluator, elapsed: Callable[[], float], folder: Path, metrics_url: str
    ) -> None:
        self._evaluator = evaluator
        self._elapsed = elapsed
        self._status = Status(evaluator, elapsed)
        self._whereabouts = f"Run folder {folder}, metrics at {metrics_url}"
        self._console = plain_console()
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        # By replica. They come in a row, and are told with the next event.
        self._skips: defaultdict[int, list[events.Skipped]] = defaultdict(list)
        # A resumed run already has some.
        self._announced = {
            (number, finding.signature)
            for number, replica in enumerate(evaluator.replicas)
            for finding in replica.findings()
        }

    def announce(self, event: events.Event) -> None:
        """For every event of every replica, once the evaluator has seen it."""
        replica = self._evaluator.replica(event.replica)
        started = replica.history.started
        if isinstance(event, events.Tally):
            self._status.note(event)
        elif isinstance(event, events.RunStarted | events.RunResumed) and not event.replica:
            self._say(f"Scenario {started.scenario_name}, seed {started.scenario.seed}")
            self._say(self._whereabouts)
        if isinstance(event, events.Skipped):
            self._skips[event.replica] += [event] * (not event.is_quiet)
            return
        lines = list(skip_lines("Skipping", self._skips.pop(event.replica, ())))
        lines += event_lines(event, replica.history)
        for finding in replica.findings():
            if (event.replica, finding.signature) not in self._announced:
                self._announced.add((event.replica, finding.signature))
                lines.append(
                    f"New {label_of(finding)} finding {finding.signature}: {finding.summary}"
                )
        where = f"[{started.label}] " if started.label and len(self._evaluator.replicas) > 1 else ""
        for line in lines:
            self._say(where + line)

    async def keep_showing(self) -> None:
        """A panel that is redrawn on a terminal; elsewhere a line now and then."""
        if self._console.is_interactive:
            self._live.start()
        try:
            while True:
                if self._live.is_started:
                    self._live.update(self._status.panel(), refresh=True)
                    await anyio.sleep(1)
                else:
                    await anyio.sleep(10 if self._elapsed() < 600 else 60)
                    self._say(self._status.line())
        finally:
            self._live.stop()

    def _say(self, line: str) -> None:
        self._console.print(f"{time.strftime('%H:%M:%S')} {printable(line)}")
