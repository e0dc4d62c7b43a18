"""Writes the three forms of a report."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.verdict import Verdict
from chaos.events import Event
from chaos.report.junit import render_junit
from chaos.report.markdown import render_markdown
from chaos.report.model import Report
from chaos.report.timeline import Timeline
from chaos.report.web_page import render_html
from chaos.store.folder import REPORTS
from chaos.util.files import PRIVATE, write_whole
from chaos.util.plugins import describe
from chaos.util.text import printable

FORMS = dict(zip(REPORTS, (render_junit, render_markdown, render_html), strict=True))


def write_after_run(folder: Path, verdict: Verdict, journal: Iterable[Event]) -> None:
    """Never raises: the verdict is already given, and the exit status must follow from it."""
    evaluator, failures = Evaluator(checks=()), {}
    report = Report(verdict, evaluator, Timeline(evaluator), folder)
    try:
        for event in journal:
            for told in evaluator.observe(event):
                report.timeline.observe(told)
    except Exception as error:
        failures["the whole timeline"] = error
    for name, render in FORMS.items():
        try:
            write_whole(folder / name, render(report), PRIVATE)
        except Exception as error:
            failures[name] = error
            # One written while the run went on would be taken for the last word.
            with suppress(OSError):
                (folder / name).unlink()
    for name, failure in failures.items():
        print(printable(f"Could not write {name}: {describe(failure)}"), file=sys.stderr)
