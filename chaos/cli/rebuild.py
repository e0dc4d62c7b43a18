"""What `vllm-chaos report` does."""

import sys
import time
from pathlib import Path

import msgspec

from chaos.cli.new_terms import Terms
from chaos.cli.stored_run import JOURNAL, VERDICT, folder_of, open_run
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.reevaluate import reevaluate
from chaos.evaluate.verdict import EXIT_STATUS
from chaos.report.files import FORMS
from chaos.report.model import Report
from chaos.report.summary import print_verdict
from chaos.report.timeline import Timeline
from chaos.store.folder import is_running
from chaos.store.own_files import note_ours, require_ours
from chaos.util.errors import UsageError
from chaos.util.files import PRIVATE, write_whole
from chaos.util.text import printable

_REJUDGED = "rejudged"


def rebuild(run: str, terms: Terms, out: str | None, wait: bool) -> int:
    """Returns the exit status."""
    folder = folder_of(run)
    while wait and is_running(folder):
        time.sleep(0.5)
    while True:
        was_running = is_running(folder)
        report, is_own = _judge(folder, terms)
        target = Path(out) if out else folder if is_own else folder / _REJUDGED
        try:
            _write(report, target, is_own)
        except OSError as error:
            why = printable(f"Can't write to {target}: {error.strerror}.")
            if out:
                raise UsageError(why) from None
            # A gate may have the run on a read-only volume, and still needs its verdict.
            print(f"{why} The reports were not rebuilt; try --out DIR.", file=sys.stderr)
            break
        # Had it ended meanwhile, its final report might just have been replaced by this one.
        if not was_running or is_running(folder):
            break
    print_verdict(report.verdict, folder, reports=target)
    for note in report.notes:
        print(note)
    return EXIT_STATUS[report.verdict.verdict]


def _judge(folder: Path, terms: Terms) -> tuple[Report, bool]:
    """Also whether the verdict can stand as the run's own."""
    stored, evaluator = open_run(folder), Evaluator()
    timeline = Timeline(evaluator)
    verdict, notes = reevaluate(stored, evaluator, timeline, terms.plugins, terms.amend)
    own = None if stored.is_running else stored.own_verdict
    has_ended = own is not None and own.load_seconds == verdict.load_seconds
    is_own = not terms.are_new and not (own and has_ended and own.verdict != verdict.verdict)
    if not is_own:
        how = "on other terms" if terms.are_new else "with the checks that are loaded now"
        was = f" The run's own verdict was {own.verdict.upper()}." if own else ""
        notes.insert(0, f"Judged again {how}.{was}")
    return Report(verdict, evaluator, timeline, folder, list(map(printable, notes))), is_own


def _write(report: Report, target: Path, is_own: bool) -> None:
    files = {name: render(report) for name, render in FORMS.items()}
    target.mkdir(parents=True, exist_ok=True)
    holds_a_run = (target / JOURNAL).exists()
    if holds_a_run and not (is_own and target.samefile(report.folder)):
        raise UsageError(f"{target} holds a run with its own report. Choose another --out.")
    if not holds_a_run:
        files[VERDICT] = msgspec.json.format(msgspec.json.encode(report.verdict)).decode() + "\n"
    is_in_the_run = holds_a_run or target == report.folder / _REJUDGED
    if not is_in_the_run:
        require_ours(target, files)
    # Inside the run folder, whoever may read the journal may read these.
    mode = (report.folder / JOURNAL).stat().st_mode | PRIVATE if is_in_the_run else 0o666
    for name, text in files.items():
        write_whole(target / name, text, mode & 0o666)
        if not is_in_the_run:
            note_ours(target, [name])
