"""Posts faults and unplanned outages as annotations, from a thread that nothing waits for."""

import sys
from collections.abc import Callable
from contextlib import suppress
from html import escape
from queue import Full, Queue
from threading import Thread
from typing import NamedTuple

from chaos import events
from chaos.evaluate.evaluator import Evaluator
from chaos.report.grafana.client import Grafana, GrafanaError
from chaos.util.text import shorten

TAG = "vllm-chaos"
_MAX_WAITING = 200
_PATIENCE, _LAST_PATIENCE = 5.0, 3.0


class Annotation(NamedTuple):
    since: float
    until: float
    tags: list[str]
    text: str


class Annotator:
    def __init__(self, url: str, evaluator: Evaluator, run: Callable[[], str]) -> None:
        self._grafana = Grafana(url, _PATIENCE)
        self._evaluator = evaluator
        self._run = run
        self._waiting: Queue[Annotation | None] = Queue(_MAX_WAITING)
        self._noted = self._posted = 0
        self._has_complained = False
        self._thread = Thread(target=self._post_all, daemon=True)
        self._thread.start()

    def observe(self, event: events.Event) -> None:
        history = self._evaluator.replica(event.replica).history
        if isinstance(event, events.FaultEnded) and event.took_effect:
            began = (w.fired.at for w in history.faults.windows if w.fired.number == event.number)
            text = f"{event.fault}: {event.detail}"
            self._note(event, max(began, default=event.at), event.at, event.fault, text)
        if isinstance(event, events.OutageClassified) and not event.outage.injected_by:
            outage = event.outage
            cause = f": {outage.cause.type}: {outage.cause.message}" if outage.cause else ""
            text = f"Unplanned outage ({outage.kind}){cause}"
            self._note(event, outage.began, outage.ended or outage.began, "unplanned", text)

    def close(self) -> None:
        with suppress(Full):
            self._waiting.put_nowait(None)
        self._thread.join(_LAST_PATIENCE)
        if lost := self._noted - self._posted:
            _warn(f"{lost} of {self._noted} annotations did not reach Grafana.")

    def _note(self, event: events.Event, since: float, until: float, tag: str, text: str) -> None:
        tags = [TAG, tag, f"run:{self._run()}", f"replica:{event.replica}"]
        self._noted += 1
        with suppress(Full):
            # Grafana shows an annotation's text as HTML.
            self._waiting.put_nowait(Annotation(since, until, tags, escape(shorten(text, 500))))

    def _post_all(self) -> None:
        while note := self._waiting.get():
            try:
                self._grafana.annotate(*note)
                self._posted += 1
            except GrafanaError as error:
                if not self._has_complained:
                    self._has_complained = True
                    _warn(f"An annotation was not posted; the run goes on. {error}")


def _warn(text: str) -> None:
    with suppress(OSError):
        print(text, file=sys.stderr)
