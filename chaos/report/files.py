"""Writes the three forms of a report."""

import secrets
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from chaos.checks.evaluator import Evaluator
from chaos.checks.verdict import Verdict
from chaos.events import Event
from chaos.plugins import describe
from chaos.report.junit import render_junit
from chaos.report.markdown import render_markdown
from chaos.report.model import Report
from chaos.report.timeline import Timeline
from chaos.report.web_page import render_html
from chaos.text import printable

# The mode of a run's files, which may quote prompts and answers.
PRIVATE = 0o600
FORMS = {"junit.xml": render_junit, "summary.md": render_markdown, "report.html": render_html}


def write_whole(path: Path, text: str, mode: int = 0o666) -> None:
    """A reader sees the old file or the new, never a part."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    draft.touch(mode, exist_ok=False)
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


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
