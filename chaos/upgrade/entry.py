"""An upgrade from its options to its exit status."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import msgspec

from chaos.config.commands import split_command
from chaos.config.settings import Settings
from chaos.evaluate.causes import rank
from chaos.evaluate.verdict import BAD_USAGE
from chaos.report.answer_page import print_page, render_page
from chaos.report.compare.comparison import EXIT_STATUS, RESULTS, Comparison, compare_runs, conclude
from chaos.report.compare.side import Side
from chaos.report.stored_run import read_for_comparison
from chaos.run.exit_hook import ExitHook
from chaos.run.stored_soak import run_in_folder
from chaos.store.folder import JOURNAL, new_folder
from chaos.upgrade.builds import Build, builds_of, require_access, require_same_load
from chaos.upgrade.evidence import Evidence, is_one_sided, weigh_known_defects, weigh_replays
from chaos.upgrade.page import page_of
from chaos.upgrade.replays import Budget, gather_evidence
from chaos.upgrade.second_pair import SecondPair, needs_repeat, weigh_failed_repeat, weigh_repeat
from chaos.util.errors import StoppedError, UsageError
from chaos.util.files import PRIVATE, write_whole
from chaos.util.terminal import hide_secrets, say, survive_hangup
from chaos.util.text import Redactor, printable

PAGE, DATA = "upgrade.md", "upgrade.json"
# Longer soaks have evidence enough, and nobody would wait for them twice.
LONGEST_REPEATED = 3600
_LEAST_REPLAY_TIME = 120.0


class Soak(NamedTuple):
    build: Build
    settings: Settings
    folder: Path
    side: Side

    @property
    def is_long(self) -> bool:
        """By the duration that was asked for, since the load runs a little past it."""
        seconds = self.settings.scenario.duration or self.side.verdict.load_seconds
        return seconds > LONGEST_REPEATED


def run_upgrade(old: str, new: str, tolerance: float, given: Mapping[str, Any]) -> int:
    survive_hangup()
    hide_secrets(redactor := Redactor())
    hook, folder = ExitHook(), None
    verdict, status = "error", BAD_USAGE
    try:
        hook.arm(split_command(given.get("on_exit"), "--on-exit"))
        builds = builds_of(old, new, given)
        folder = _folder_for(builds, hook, redactor)
        result = _Upgrade(builds, folder, tolerance).decide().result
        verdict, status = RESULTS[result], EXIT_STATUS[result]
    except UsageError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
    except (StoppedError, KeyboardInterrupt):
        print("It was stopped before it had an answer.", file=sys.stderr)
        verdict, status = "inconclusive", EXIT_STATUS["inconclusive"]
    if folder and not (folder / DATA).exists() and (folder / "old" / JOURNAL).exists():
        print(printable(_how_to_resume(folder)), file=sys.stderr)
    hook.run(verdict, status, folder)
    return status


def _how_to_resume(folder: Path) -> str:
    return f"To carry on, add --resume --out {folder}"


def _folder_for(builds: tuple[Build, Build], hook: ExitHook, redactor: Redactor) -> Path:
    """A mistake about the new build must show now, and not after the old one's soak."""
    options = builds[0].options
    if options.resume and not options.out:
        raise UsageError("--resume needs the upgrade's folder: --out DIR.")
    try:
        if options.out and any(Path(options.out).glob("*")):
            if not Path(options.out, "old").is_dir():
                raise UsageError(f"{options.out} is not empty. Choose another --out.")
            if not options.resume:
                raise UsageError(
                    f"{options.out} already holds an upgrade. Choose another --out, or pass "
                    "--resume."
                )
        both = [
            build.soak_settings(Path(options.out or "runs", build.name), options.seed)
            for build in builds
        ]
        require_same_load(*(settings.scenario for settings in both))
        for settings in both:
            if not settings.scenario.duration:
                raise UsageError("The scenario has no end. Pass --duration.")
            hook.arm(settings.scenario.on_exit)
            redactor.add(settings.redactor.secrets)
        if builds[1].options.url:
            anyio.run(require_access, both[1])
        folder = Path(options.out) if options.out else new_folder("upgrade-")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for name in PAGE, DATA:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Can't use {error.filename}: {error.strerror}.") from None
    return folder


class _Upgrade:
    def __init__(self, builds: tuple[Build, Build], folder: Path, tolerance: float) -> None:
        self._old, self._new = builds
        self._folder = folder
        self._tolerance = tolerance
        self._seed = self._old.options.seed

    def decide(self) -> Comparison:
        old = self._soak(self._old)
        new = self._soak(self._new, worked_before=list(old.side.verdict.workloads))
        comparison = self._compare(old, new)
        if self._old.options == self._new.options:
            comparison.warnings.append("--old and --new name the same build.")
        evidence = dict(self._replay(comparison, new, old)) | dict(
            self._replay(comparison, old, new)
        )
        weigh_replays(comparison, evidence)
        weigh_known_defects(comparison)
        second, unshared = None, comparison.unshared_workloads
        if needs_repeat(comparison, evidence) and (unshared or not old.is_long):
            try:
                second = self._repeat(old, new, unshared)
                weigh_known_defects(second.comparison)
                weigh_repeat(comparison, second, evidence)
            except UsageError as error:
                weigh_failed_repeat(comparison, f"{error} {_how_to_resume(self._folder)}")
        comparison.result = conclude(comparison.findings, comparison.changes, comparison.doubts)
        page = page_of(comparison, old.side.verdict, new.side.verdict, second)
        print_page(page)
        data = msgspec.json.encode(msgspec.to_builtins(comparison) | {"replays": evidence})
        for name, text in (PAGE, render_page(page)), (DATA, msgspec.json.format(data).decode()):
            hidden = new.settings.redactor.text(old.settings.redactor.text(text))
            try:
                write_whole(self._folder / name, hidden, PRIVATE)
                print(printable(f"  Wrote {self._folder / name}"))
            except OSError as error:
                print(f"Can't write {name}: {error.strerror}.", file=sys.stderr)
        return comparison

    def _soak(self, build: Build, suffix: str = "", **fields: Any) -> Soak:
        folder = self._folder / f"{build.name}{suffix}"
        settings = dataclasses.replace(build.soak_settings(folder, self._seed), **fields)
        self._seed = settings.scenario.seed
        doing = "Going back to the soak of" if (folder / JOURNAL).exists() else "Soaking"
        say(f"{doing} the {build.name} build{', for the second pair' * bool(suffix)}")
        if settings.caveat:
            say(settings.caveat)
        try:
            result = anyio.run(run_in_folder, [settings], None)
        except UsageError as error:
            raise UsageError(f"The {build.name} build: {error}") from None
        result.linger()
        if result.is_stopped:
            for doubt in result.verdict.all_doubts:
                say(doubt)
            raise StoppedError
        side = read_for_comparison(str(folder), settings.scenario.plugins)
        return Soak(build, settings, folder, side)

    def _compare(self, old: Soak, new: Soak) -> Comparison:
        return compare_runs(old.side, new.side, self._tolerance, self._new.options.strict)

    def _replay(
        self, comparison: Comparison, own: Soak, other: Soak
    ) -> Iterator[tuple[str, Evidence]]:
        lone = {change.signature for change in comparison.findings if is_one_sided(change)}
        findings = sorted((f for f in own.side.verdict.findings if f.signature in lone), key=rank)
        sides = (own.build, own.settings), (other.build, other.settings)
        deciding = {one.signature for one in comparison.findings if one.is_open}
        budget = Budget(max(_LEAST_REPLAY_TIME, own.side.verdict.load_seconds), deciding)
        yield from gather_evidence(findings, own.folder, *sides, budget).items()

    def _repeat(self, old: Soak, new: Soak, left_out: list[str]) -> SecondPair:
        builds = [self._new, self._old]
        if old.is_long:
            builds = [build.lasting(LONGEST_REPEATED) for build in builds]
        without = f" without {', '.join(left_out)}" if left_out else ""
        say(f"One pair of soaks does not settle it, so both are repeated{without}.")
        # In the other order, so that a machine which grows busier favours neither.
        new_again, old_again = (self._soak(build, "-again", left_out=left_out) for build in builds)
        is_resumed = any(one.side.verdict.continuity.resumes for one in (old_again, new_again))
        return SecondPair(
            self._compare(old_again, new_again),
            self._compare(old, new_again),
            self._compare(old_again, new),
            is_whole=not (old.is_long or is_resumed),
            new_verdict=new_again.side.verdict,
        )
