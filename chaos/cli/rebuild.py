"""What `vllm-chaos report` does, and the limits and waivers by which it judges a run again."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from chaos.config.baseline import load_baseline
from chaos.config.overrides import split_pair, with_waivers
from chaos.config.scenario_file import load_scenario
from chaos.core.sections import convert
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.reevaluate import reevaluate
from chaos.evaluate.verdict import EXIT_STATUS
from chaos.events import Baseline, RunStarted
from chaos.report.files import FORMS
from chaos.report.model import Report
from chaos.report.stored_run import folder_of, open_run
from chaos.report.summary import print_verdict
from chaos.report.timeline import Timeline
from chaos.scenario import Gate, Scenario, Waiver
from chaos.store.folder import JOURNAL, VERDICT, encode_verdict, is_running
from chaos.store.own_files import note_ours, require_ours
from chaos.util.errors import UsageError
from chaos.util.files import PRIVATE, write_whole
from chaos.util.plugins import load_plugins
from chaos.util.text import printable

_REJUDGED = "rejudged"


@dataclass
class Terms:
    scenario: Scenario | None
    gate: dict[str, Any]
    waivers: list[Waiver]
    strict: bool | None
    baseline: Baseline | None
    # Those that are loaded.
    plugins: list[str]

    @property
    def are_new(self) -> bool:
        return any((self.scenario, self.gate, self.waivers, self.baseline, self.strict is not None))

    def amend(self, started: RunStarted) -> RunStarted:
        source = self.scenario or started.scenario
        gate, waivers = replace(source.gate, **self.gate), source.waivers + self.waivers
        return replace(
            started,
            scenario=replace(started.scenario, gate=gate, waivers=waivers),
            strict=started.strict if self.strict is None else self.strict,
            baseline=self.baseline or started.baseline,
        )


def read_terms(
    scenario_file: str | None,
    limits: list[str],
    waivers: list[str],
    strict: bool | None,
    baseline: str | None,
    plugins: list[str],
) -> Terms:
    load_plugins(plugins)
    scenario = None if scenario_file is None else load_scenario(scenario_file)
    table = dict(split_pair(text, "--gate", "KEY=VALUE") for text in limits)
    gate = convert({key: _typed(value) for key, value in table.items()}, Gate, "--gate")
    return Terms(
        scenario,
        {key: getattr(gate, key) for key in table},
        with_waivers([], waivers),
        strict,
        None if baseline is None else load_baseline(baseline),
        plugins + (scenario.plugins if scenario else []),
    )


def _typed(value: str) -> object:
    """`none` lifts a limit."""
    try:
        return None if value == "none" else msgspec.json.decode(value, type=int | float | bool)
    except (msgspec.DecodeError, UnicodeError):
        return value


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
    verdict, notes = reevaluate(stored, evaluator, timeline.observe, terms.plugins, terms.amend)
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
        files[VERDICT] = encode_verdict(report.verdict).decode()
    is_in_the_run = holds_a_run or target == report.folder / _REJUDGED
    if not is_in_the_run:
        require_ours(target, files)
    # Inside the run folder, whoever may read the journal may read these.
    mode = (report.folder / JOURNAL).stat().st_mode | PRIVATE if is_in_the_run else 0o666
    for name, text in files.items():
        write_whole(target / name, text, mode & 0o666)
        if not is_in_the_run:
            note_ours(target, [name])
