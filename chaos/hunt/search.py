"""A hunt's loop: a round on one set-up, and then each new cause on a fresh server."""

import re
import shutil
import signal
from itertools import count, takewhile
from pathlib import Path
from random import Random
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from chaos.config.settings import Settings
from chaos.core.options import Options, SimulatorName
from chaos.hunt.confirming import confirm, is_from_the_table
from chaos.hunt.coverage import read_coverage
from chaos.hunt.rounds import COVERAGE, options_for, run_round
from chaos.hunt.setups import next_setup
from chaos.hunt.state import STATE, Candidate, HuntState, Round, write_state
from chaos.report.words import counted, one_line
from chaos.repro.entry import size_of
from chaos.util.durations import format_duration
from chaos.util.errors import StoppedError, UsageError
from chaos.util.files import PRIVATE, write_whole
from chaos.util.terminal import say

_MAX_REFUSALS_IN_A_ROW = 8
_ROUNDS_A_CAUSE = 5


class HuntPlan(NamedTuple):
    options: Options
    # As they are for every round.
    settings: Settings
    # They take turns. There are none if the server's command is the user's own.
    simulators: list[SimulatorName]
    # Seconds of load in all and in a round, and for one cause.
    duration: float
    round_seconds: float
    budget: float


class Search:
    def __init__(self, plan: HuntPlan, state: HuntState, folder: Path) -> None:
        self.coverage = read_coverage(folder / COVERAGE)
        self._plan = plan
        self._state = state
        self._folder = folder

    def run(self) -> None:
        plan, state = self._plan, self._state
        say(f"Hunting in {state.subject} for {format_duration(plan.duration)}: {self._folder}")
        self._save()
        while True:
            self._confirm_the_untried()
            if (left := plan.duration - state.seconds) < 1:
                return
            self._run_round(min(plan.round_seconds, left))
            self._require_progress()

    def _confirm_the_untried(self) -> None:
        for candidate in sorted(self._state.candidates, key=lambda one: one.severity != "error"):
            while candidate.status == "untried":
                self._confirm(candidate)

    def _require_progress(self) -> None:
        state = self._state
        idle = list(takewhile(lambda one: one.refusal, reversed(state.rounds)))
        if len(idle) < (_MAX_REFUSALS_IN_A_ROW if self._plan.simulators else 1):
            return
        # It may have died on its first request.
        self._confirm_the_untried()
        why = f"{idle[0].refusal}\nThe server's log is in {self._folder / idle[0].folder}."
        raise (StoppedError if state.seconds or state.candidates else UsageError)(why)

    def _run_round(self, seconds: float) -> None:
        state, simulators = self._state, self._plan.simulators
        # A hunt that was killed has left a folder that its state does not list.
        later = map(Round, count(state.rounds[-1].number + 1 if state.rounds else 1))
        this = next(one for one in later if not (self._folder / one.folder).exists())
        rng, path = Random(f"{state.seed}/{this.number}"), self._folder / this.folder
        if simulators:
            simulator = simulators[len(state.served) % len(simulators)]
            this.setup = next_setup(rng, simulator, state.served, state.refused)
        say(f"Round {this.number}" + (f": {this.setup}" if this.setup else ""))
        options = replace(self._plan.options, seed=rng.getrandbits(30), duration=f"{seconds:.0f}s")
        try:
            result = anyio.run(run_round, options_for(options, this.setup), path, state.fatal_edges)
        except UsageError as error:
            say(f"It did not start: {one_line(str(error))}")
            this.refusal = str(error)
            state.rounds.append(this)
            self._save()
            return
        finally:
            stop_on_sigterm()
            reached = read_coverage(path / COVERAGE)
            (path / COVERAGE).unlink(missing_ok=True)
        verdict, state.fatal_edges = result.verdict, result.fatal_edges
        this.record(verdict, result.explained)
        this.traces = result.traces
        if not (this.seconds or result.why_stopped):
            this.refusal = " ".join(verdict.reasons)
        state.rounds.append(this)
        news = state.note(this, verdict.findings)
        gain, self.coverage = len(reached - self.coverage), self.coverage | reached
        self._save()
        say(
            f"{counted(this.traces, 'trace')}, {counted(this.requests, 'request')}, "
            f"{counted(sum(one.is_open for one in news), 'new cause')}, coverage +{gain:,}"
        )
        if result.why_stopped:
            raise StoppedError(result.why_stopped)
        # The signature of an earlier cause may have another behind it here.
        is_suspect = any(
            one.is_new and this.number in one.rounds[:_ROUNDS_A_CAUSE] for one in state.candidates
        )
        if not (news or is_suspect or this.refusal or this.doubts):
            shutil.rmtree(path)

    def _confirm(self, candidate: Candidate) -> None:
        say(f"Confirming {candidate.signature}")
        words = re.sub(r"[^a-z0-9]+", "-", candidate.key.lower())[:60].strip("-")
        name = f"causes/{self._state.candidates.index(candidate) + 1:03}-{words}"
        plan, out = self._plan, self._folder / name
        bundle, setup = (
            self._folder / candidate.bundle,
            self._state.round(candidate.bundle_round).setup,
        )
        if not all(one.resolve().is_relative_to(self._folder.resolve()) for one in (bundle, out)):
            raise StoppedError(f"A link in {self._folder} leads out of it.")
        # What an attempt left that was killed.
        shutil.rmtree(out, ignore_errors=True)
        is_stopped = False
        try:
            options = options_for(plan.options, setup if plan.simulators else None)
            if setup and not is_from_the_table(setup):
                raise UsageError("Its round had server options that a hunt does not give.")
            case, _, is_stopped, was_cut_short, notes = confirm(
                bundle, options, plan.settings.scenario, out, plan.budget
            )
        except UsageError as error:
            candidate.status, candidate.notes = "unconfirmed", [f"It could not be tried: {error}"]
            say(one_line(candidate.notes[0]))
        else:
            if case:
                candidate.status, candidate.repro, candidate.notes = "confirmed", name, notes
                say(f"Confirmed with {size_of(case)}: {out}")
            elif was_cut_short and not is_stopped:
                # That is no try, which would clear a warning.
                candidate.status, candidate.notes = "unconfirmed", notes
                say(notes[0])
            elif not is_stopped:
                candidate.note_not_reproduced(self._folder)
                candidate.notes = notes
                say("It did not come back.")
        finally:
            stop_on_sigterm()
        if not candidate.repro:
            shutil.rmtree(out, ignore_errors=True)
        self._save()
        if is_stopped:
            raise StoppedError("It was stopped while it confirmed a cause.")

    def _save(self) -> None:
        write_state(self._folder / STATE, self._state, self._plan.settings.redactor)
        lines = "".join(f"{line}\n" for line in sorted(self.coverage))
        write_whole(self._folder / COVERAGE, lines, PRIVATE)


def stop_on_sigterm() -> None:
    """As on SIGINT. Each run takes both over, and leaves them at their defaults."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
