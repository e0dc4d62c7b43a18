"""`vllm-chaos shrink`: from a bundle to a script and a bug report."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import anyio
from msgspec.structs import replace

from chaos import clock
from chaos.config.endpoint import hide_keys
from chaos.config.settings import Settings
from chaos.durations import format_duration
from chaos.errors import UsageError
from chaos.flights import OWN_REQUESTS
from chaos.options import Options
from chaos.repro import script
from chaos.repro.bug_report import bug_report
from chaos.repro.case import Case
from chaos.repro.course import ReplayCourse
from chaos.repro.entry import counted, opened, size_of
from chaos.repro.rig import run_on_rig
from chaos.repro.shrinker import Shrinker
from chaos.run.bundle import Bundle, Replays, write_bundle
from chaos.text import printable

DONE, NOT_DONE = 0, 3
_RESULTS = ("repro.py", "report.md", "bundle.json")
_NEWS_INTERVAL = 15.0


def run_shrink(path: Path, options: Options, out: Path, budget: float, tries: int) -> int:
    with opened(path, options) as (bundle, settings, say):
        _claim(out)
        job = _Job(bundle, settings, say, out, budget, tries)
        course, cut_short, shown_at_once = run_on_rig(bundle, settings, say, job.run)
    if shown_at_once:
        own = [flight for flight in bundle.flights if flight.workload == OWN_REQUESTS]
        job.keep(course, Case(own[:1] or bundle.flights[:1], []))
        job.proof = "The server dies on its first request, whatever that is."
    cut_short = None if shown_at_once else cut_short or job.cut_short
    cost = f"{counted(course.trials, 'trial')} and {counted(course.restarts, 'restart')}"
    lines = [f"It ended early: {cut_short}"] if cut_short else []
    if job.best is None:
        lines += [f"Also seen: {name} ({count}x)" for name, count in course.others.most_common(10)]
        lines.append(f"The finding did not come back in {cost}. Nothing was shrunk or written.")
    else:
        job.write()
        lines += [f"Shrunk to {size_of(job.best)}, in {cost}.", job.proof]
        lines += [f"Wrote {out / name}" for name in _RESULTS if (out / name).exists()]
    print(printable(settings.redactor.text("\n".join(["", *lines]))))
    return DONE if job.best and not cut_short and not job.has_failed else NOT_DONE


def _claim(out: Path) -> None:
    if taken := [name for name in _RESULTS if (out / name).exists()]:
        raise UsageError(f"{out} already holds {taken[0]}. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Can't use {out}: {error.strerror}.") from None
    if not os.access(out, os.W_OK):
        raise UsageError(f"Can't write to {out}.")


class _Job:
    def __init__(
        self,
        bundle: Bundle,
        settings: Settings,
        say: Callable[[str], None],
        out: Path,
        budget: float,
        tries: int,
    ) -> None:
        self.best: Case | None = None
        self.cut_short: str | None = None
        self.proof = "The script has not been run."
        self.has_failed = False
        self._bundle = bundle
        self._settings = settings
        self._say = say
        self._out = out
        self._budget = budget
        self._tries = tries
        self._sign = script.sign_for(bundle)
        self._said = ("", 0.0)

    async def run(self, course: ReplayCourse) -> None:
        whole = course.whole_case()
        for note in course.notes:
            self._say(note)

        def on_news(stage: str) -> None:
            if shrinker.best is not self.best and shrinker.best:
                self.keep(course, shrinker.best)
                self.write()
            self._tell(course, stage)

        async def keep_telling() -> None:
            while True:
                await anyio.sleep(_NEWS_INTERVAL)
                self._tell(course, shrinker.stage)

        shrinker = Shrinker(course, self._bundle.is_lethal, self._tries, on_news)
        async with anyio.create_task_group() as group:
            group.start_soon(keep_telling)
            with anyio.move_on_after(self._budget) as budget:
                await shrinker.run(whole)
            group.cancel_scope.cancel()
        if budget.cancelled_caught:
            self.cut_short = f"the --budget of {format_duration(self._budget)} ran out."
        elif self.best:
            self._bundle.replays = Replays(shrinker.tries, shrinker.hits)
            if shrinker.hits < shrinker.tries:
                self._say(f"It is flaky: it showed in {shrinker.hits} of {shrinker.tries} tries.")
            await self._prove(course, self.best)

    def keep(self, course: ReplayCourse, case: Case) -> None:
        bundle, options = self._bundle, self._settings.options
        environment = replace(
            bundle.environment,
            server_version=course.server_version or bundle.environment.server_version,
        )
        if self._settings.command:
            command = hide_keys(options.server_command)
            environment = replace(environment, server_command=command, standin=options.standin)
        self.best = case
        self._bundle = replace(
            bundle,
            environment=environment,
            profile=replace(bundle.profile, model=course.api.model),
            flights=case.flights,
            faults=case.faults,
            metrics=[],
        )

    def write(self) -> None:
        """After every gain, so that even SIGKILL leaves the best so far."""
        bundle, redact = self._bundle, self._settings.redactor.text
        if bundle.faults or self._sign is None:
            self.proof = "No script can show this by itself: `vllm-chaos replay bundle.json` does."
        try:
            write_bundle(self._out / "bundle.json", bundle, self._settings.redactor)
            if self._sign and not bundle.faults:
                _write(self._out / "repro.py", redact(script.script_for(bundle, self._sign)))
            has_script = (self._out / "repro.py").exists()
            _write(self._out / "report.md", redact(bug_report(bundle, self.proof, has_script)))
        except OSError as error:
            raise UsageError(f"Can't write to {self._out}: {error.strerror}.") from None

    def _tell(self, course: ReplayCourse, stage: str) -> None:
        size = size_of(self.best) if self.best else "not seen yet"
        last, at = self._said
        if size != last or clock.now() > at + _NEWS_INTERVAL:
            self._said = size, clock.now()
            cost = f"trial {course.trials}, {counted(course.restarts, 'restart')}"
            self._say(f"{stage.capitalize()}: {size} ({cost})")

    async def _prove(self, course: ReplayCourse, case: Case) -> None:
        """Runs the script as its reader will."""
        bundle = self._bundle
        if not bundle.is_lethal and not bundle.faults:
            await course.shows(case)
            offender = await course.last_offender()
            if offender and offender.evidence:
                summary = offender.evidence[0].partition(" In: ")[0]
                bundle.finding = replace(
                    bundle.finding, summary=summary, evidence=offender.evidence
                )
        if self._sign is None or bundle.faults:
            return
        self._say("Running the script")
        works = await self._script_works(course)
        if not works and self._sign.is_about_answers:
            # It knows the common ways in which an answer is wrong. For the rest, this one will do.
            self._sign = await script.sign_of_answers(bundle, self._settings.endpoint) or self._sign
            works = await self._script_works(course)
        self.has_failed = not works
        self.proof = (
            "The script was run against the server, and showed the defect."
            if works
            else "The script did not show the defect when it was run. It may depend on luck or on "
            "earlier requests: try `vllm-chaos replay bundle.json`."
        )

    async def _script_works(self, course: ReplayCourse) -> bool:
        self.write()
        endpoint, statuses = self._settings.endpoint, []
        argv = [sys.executable, "-I", str(self._out / "repro.py"), endpoint.url]
        key = course.api.headers.get("authorization", "").removeprefix("Bearer ")
        env = os.environ | {"VLLM_API_KEY": key, "SSL_CERT_FILE": endpoint.ca_file or ""}
        if self._sign and self._sign.needs_log:
            argv.append(self._settings.options.server_log or str(course.log_copy))

        async def run() -> None:
            done = await anyio.run_process(
                argv, check=False, env={k: v for k, v in env.items() if v}
            )
            statuses.append(done.returncode)

        for _ in range(self._tries):
            was_seen = await course.watch(run)
            if statuses[-1] == 1 and (was_seen or not self._bundle.is_lethal):
                return True
        return False


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
