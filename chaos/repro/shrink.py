"""`vllm-chaos shrink`: from a bundle to a script and a bug report."""

import os
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from chaos.config.secrets import hide_keys
from chaos.config.settings import Settings
from chaos.core.options import Options
from chaos.core.recorded_request import OWN_REQUESTS
from chaos.report.words import counted
from chaos.repro import parser_script, script
from chaos.repro.bug_report import Extras, bug_report, security_warning
from chaos.repro.case import Case
from chaos.repro.driver import ReplayDriver
from chaos.repro.entry import opened, size_of
from chaos.repro.local_paths import with_public_model
from chaos.repro.proof import Proof
from chaos.repro.raw_text import find_raw_text
from chaos.repro.shrinker import Shrinker
from chaos.repro.sighting import WatchedTrials
from chaos.repro.trials import run_trials
from chaos.repro.vllm_host import collect_env
from chaos.store.bundle import Bundle, Replays, write_bundle
from chaos.util import clock
from chaos.util.durations import format_duration
from chaos.util.errors import UsageError
from chaos.util.files import write_whole
from chaos.util.terminal import say
from chaos.util.text import printable

DONE, NOT_DONE = 0, 3
_UNFINISHED = " Shrinking ran out of time, so some of these steps and fields may not be needed."
_RESULTS = ("repro.py", parser_script.NAME, "report.md", "bundle.json")
_NEWS_INTERVAL = 15.0
_WEAR = (
    "A server died of it after several trials, but never a fresh one. It may take more requests "
    "than a bundle holds: try `replay` with a large --times."
)


class Shrunk(NamedTuple):
    # None if the finding did not come back.
    case: Case | None
    is_whole: bool
    # By a signal.
    is_stopped: bool
    # By that, by the budget or by a failure.
    was_cut_short: bool
    # What happened, for the user.
    lines: list[str]


def run_shrink(path: Path, options: Options, out: Path, budget: float, tries: int) -> int:
    shrunk = shrink(*opened(path, options), out, budget, tries)
    print(printable("\n".join(["", *shrunk.lines])))
    return DONE if shrunk.is_whole else NOT_DONE


def shrink(bundle: Bundle, settings: Settings, out: Path, budget: float, tries: int) -> Shrunk:
    _claim(out)
    job = _Job(bundle, settings, out, budget, tries)
    driver, cut_short, shown_at_once, is_stopped = run_trials(bundle, settings, job.run)
    if shown_at_once:
        own = [request for request in bundle.flights if request.workload == OWN_REQUESTS]
        job.keep(driver, Case(own[:1] or bundle.flights[:1], []))
        job.proof = "The server dies on its first request, whatever that is."
        job.extras.dies_of_anything = True
    cut_short = None if shown_at_once else cut_short or job.cut_short
    cost = f"{counted(driver.trials, 'trial')} and {counted(driver.restarts, 'restart')}"
    lines = [f"It ended early: {cut_short}"] if cut_short else []
    if job.best is None:
        lines += [f"Also seen: {name} ({count}x)" for name, count in driver.others.most_common(10)]
        lines += [_WEAR] * job.shows_with_wear
        lines.append(f"The finding did not come back in {cost}. Nothing was shrunk or written.")
    else:
        job.write()
        if not cut_short:
            # The report is whole without it.
            try:
                anyio.run(job.ask_vllms_python)
            except KeyboardInterrupt:
                is_stopped = True
            job.write()
        lines += [f"Shrunk to {size_of(job.best)}, in {cost}.", job.proof]
        lines += [f"Wrote {out / name}" for name in _RESULTS if (out / name).exists()]
        lines += filter(None, [job.security_warning])
    is_whole = bool(job.best and not cut_short and not job.has_failed)
    return Shrunk(job.best, is_whole, is_stopped, bool(cut_short), lines)


def _claim(out: Path) -> None:
    if taken := [name for name in (*_RESULTS, "bundle.replays") if os.path.lexists(out / name)]:
        raise UsageError(f"{out} already holds {taken[0]}. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Can't use {out}: {error.strerror}.") from None
    if not os.access(out, os.W_OK):
        raise UsageError(f"Can't write to {out}.")


class _Job:
    def __init__(
        self, bundle: Bundle, settings: Settings, out: Path, budget: float, tries: int
    ) -> None:
        self.best: Case | None = None
        self.cut_short: str | None = None
        self.proof = "The script has not been run."
        self.has_failed = self.shows_with_wear = False
        self.extras = Extras()
        self._bundle = bundle
        self._settings = settings
        self._out = out
        self._budget = budget
        self._tries = tries
        self._sign = script.sign_for(bundle)
        self._said = ("", 0.0)
        self._has_written = False

    @property
    def security_warning(self) -> str | None:
        return security_warning(self._bundle, self.extras)

    async def run(self, driver: ReplayDriver) -> None:
        whole = await driver.take(self._bundle)
        for note in driver.notes:
            say(note)

        def on_progress(stage: str) -> None:
            if shrinker.best is not self.best and shrinker.best:
                self.keep(driver, shrinker.best)
                if trials.latest:
                    self._bundle = trials.latest.applied_to(self._bundle)
                self._bundle.replays = Replays(shrinker.tries, shrinker.hits)
                self.write()
            self._tell(driver, stage)

        async def keep_telling() -> None:
            while True:
                await anyio.sleep(_NEWS_INTERVAL)
                self._tell(driver, shrinker.stage)

        trials = WatchedTrials(driver, self._bundle)
        shrinker = Shrinker(trials, self._bundle.is_lethal, self._tries, on_progress)
        async with anyio.create_task_group() as group:
            group.start_soon(keep_telling)
            with anyio.move_on_after(self._budget) as budget:
                await shrinker.run(whole)
            group.cancel_scope.cancel()
        self.shows_with_wear = shrinker.shows_with_wear
        if budget.cancelled_caught:
            self.cut_short = f"the --budget of {format_duration(self._budget)} ran out."
        elif self.best:
            self._bundle.replays = Replays(shrinker.tries, shrinker.hits)
            if shrinker.hits < shrinker.tries:
                say(f"It is flaky: it showed in {shrinker.hits} of {shrinker.tries} tries.")
            await self._prove(driver, self.best, shrinker.hits < shrinker.tries)
            if self._sign and self._sign.is_about_answers and not self._bundle.faults:
                self.extras.raw_text = await find_raw_text(driver, self.best, self._tries)

    def keep(self, driver: ReplayDriver, case: Case) -> None:
        bundle, options = self._bundle, self._settings.options
        environment = replace(
            bundle.environment,
            server_version=driver.server_version or bundle.environment.server_version,
        )
        if self._settings.command:
            environment = replace(
                environment,
                server_command=hide_keys(options.server_command),
                standin=options.standin,
                emulator=options.emulator,
                vllm_python=options.vllm_python,
                launched=hide_keys(self._settings.command),
            )
        self.best = case
        self._bundle = replace(
            bundle,
            environment=environment,
            profile=replace(bundle.profile, model=driver.api.model),
            flights=case.requests,
            faults=case.faults,
            metrics=[],
        )
        self._sign = script.sign_for(self._bundle)

    def write(self) -> None:
        """After every gain, so that even SIGKILL leaves the best so far."""
        bundle, redactor = self._bundle, self._settings.redactor
        sign = None if bundle.faults or self._sign == script.BY_FINGERPRINT else self._sign
        if sign is None:
            self.proof = "No script can show this by itself: `vllm-chaos replay bundle.json` does."
        if not self._has_written:
            # Another shrink may have written there since we began.
            _claim(self._out)
        self._has_written = True
        try:
            write_bundle(self._out / "bundle.json", bundle, redactor, 0o666)
            if sign:
                source = script.script_for(with_public_model(bundle), sign)
                write_whole(self._out / "repro.py", redactor.code(source))
            if for_parser := self.extras.parser_script:
                write_whole(self._out / parser_script.NAME, redactor.code(for_parser.source))
            proof = self.proof + _UNFINISHED * bool(self.cut_short)
            report = bug_report(bundle, proof, bool(sign), self.extras)
            write_whole(self._out / "report.md", redactor.code(report))
        except OSError as error:
            raise UsageError(f"Can't write to {self._out}: {error.strerror}.") from None

    def _tell(self, driver: ReplayDriver, stage: str) -> None:
        size = size_of(self.best) if self.best else "not seen yet"
        last, at = self._said
        if size != last or clock.now() > at + _NEWS_INTERVAL:
            self._said = size, clock.now()
            cost = f"trial {driver.trials}, {counted(driver.restarts, 'restart')}"
            say(f"{stage.capitalize()}: {size} ({cost})")

    async def ask_vllms_python(self) -> None:
        """Once the server is gone, since it may have held all of the GPU's memory."""
        bundle, extras, settings = self._bundle, self.extras, self._settings
        if raw := extras.raw_text:
            extras.parser_script = await parser_script.parser_script(
                raw, settings, bundle.profile.model, bundle.environment.launched
            )
            self.write()
        extras.collected_env = await collect_env(settings)

    async def _prove(self, driver: ReplayDriver, case: Case, is_flaky: bool) -> None:
        bundle = self._bundle
        sign, proof = self._sign, Proof(driver, bundle, self._settings)
        if sign is None or bundle.faults:
            return
        say("Running the script")
        works = sign != script.BY_FINGERPRINT and await proof.works(sign, self._tries)
        # It knows the common ways in which an answer is wrong. For the rest, this one will do,
        # unless the defect comes and goes: then the answer might be a right one.
        if not works and sign.is_about_answers and not is_flaky:
            self._sign = await proof.sign_of_answers() or sign
            works = self._sign != sign
        self.has_failed = not works and self._sign != script.BY_FINGERPRINT
        self.proof = (
            "The script was run against the server, and showed the defect."
            if works
            else "The script did not show the defect when it was run. It may depend on luck or on "
            "earlier requests: try `vllm-chaos replay bundle.json`."
        )
