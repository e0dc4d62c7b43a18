"""A hunt's loop: a round on one set-up, and then each new cause on a fresh server."""

import re
import shutil
from itertools import count, takewhile
from pathlib import Path
from random import Random
from typing import NamedTuple

import anyio
import msgspec
from msgspec.structs import replace

from chaos.core.options import Options, SimulatorName
from chaos.hunt.coverage import read_coverage
from chaos.hunt.rounds import COVERAGE, options_for, run_round, with_operator_routes
from chaos.hunt.setups import next_setup
from chaos.hunt.state import STATE, Candidate, HuntState, Round
from chaos.report.words import counted, one_line
from chaos.repro.entry import size_of
from chaos.repro.shrink import Shrunk, shrink
from chaos.repro.trials import settings_for
from chaos.store.bundle import read_bundle
from chaos.util.durations import format_duration
from chaos.util.errors import UsageError
from chaos.util.files import PRIVATE, write_whole
from chaos.util.terminal import say
from chaos.util.text import Redactor

_MAX_REFUSALS_IN_A_ROW = 8
_SHRINK_TRIES = 3
_ONLY_FOR_ROUNDS = ("scenario", "duration", "users", "workloads", "faults")


class StoppedError(Exception):
    """A signal, or a failure of the tester's, ended the work."""


class Plan(NamedTuple):
    options: Options
    # They take turns. There are none if the server's command is the user's own.
    simulators: list[SimulatorName]
    # Seconds of load in all and in a round, and for one cause.
    duration: float
    round_seconds: float
    budget: float


class Search:
    def __init__(self, plan: Plan, state: HuntState, folder: Path, redactor: Redactor) -> None:
        self.coverage = read_coverage(folder / COVERAGE)
        self._plan = plan
        self._state = state
        self._folder = folder
        self._redactor = redactor

    def run(self) -> None:
        plan, state = self._plan, self._state
        say(f"Hunting in {state.subject} for {format_duration(plan.duration)}: {self._folder}")
        self._save()
        while True:
            for candidate in sorted(state.candidates, key=lambda one: one.severity != "error"):
                if candidate.status == "untried":
                    self._confirm(candidate)
            if (left := plan.duration - state.seconds) < 1:
                return
            self._run_round(min(plan.round_seconds, left))
            self._require_progress()

    def _require_progress(self) -> None:
        idle = list(takewhile(lambda one: one.refusal, reversed(self._state.rounds)))
        if len(idle) >= (_MAX_REFUSALS_IN_A_ROW if self._plan.simulators else 1):
            folder = self._folder / idle[0].folder
            raise UsageError(f"{idle[0].refusal}\nThe server's log is in {folder}.")

    def _run_round(self, seconds: float) -> None:
        state, simulators = self._state, self._plan.simulators
        # A hunt that was killed has left a folder that its state does not list.
        later = map(Round, count(state.rounds[-1].number + 1 if state.rounds else 1))
        this = next(one for one in later if not (self._folder / one.folder).exists())
        rng, path = Random(f"{state.seed}/{this.number}"), self._folder / this.folder
        if simulators:
            simulator = simulators[len(state.setups(served=True)) % len(simulators)]
            this.setup = next_setup(rng, simulator, state.setups(True), state.setups(False))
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
            reached = read_coverage(path / COVERAGE)
            (path / COVERAGE).unlink(missing_ok=True)
        verdict, state.fatal_edges = result.verdict, result.fatal_edges
        this.seconds, this.requests = verdict.load_seconds, verdict.totals.requests
        this.traces = result.traces
        if not (this.seconds or result.why_stopped):
            this.refusal = " ".join(verdict.reasons)
        state.rounds.append(this)
        news = state.note(this, verdict.findings)
        gain, self.coverage = len(reached - self.coverage), self.coverage | reached
        self._save()
        say(
            f"{counted(this.traces, 'trace')}, {counted(this.requests, 'request')}, "
            f"{counted(news, 'new cause')}, coverage +{gain:,}"
        )
        if result.why_stopped:
            raise StoppedError(f"Round {this.number} ended early: {result.why_stopped}")
        if not (news or this.refusal):
            shutil.rmtree(path)

    def _confirm(self, candidate: Candidate) -> None:
        say(f"Confirming {candidate.signature}")
        words = re.sub(r"[^a-z0-9]+", "-", candidate.key.lower())[:60].strip("-")
        name = f"causes/{self._state.candidates.index(candidate) + 1:03}-{words}"
        out = self._folder / name
        # What an attempt left that was killed.
        shutil.rmtree(out, ignore_errors=True)
        case, _, is_stopped, notes = self._shrink(candidate, out)
        if case:
            candidate.status, candidate.repro = "confirmed", name
            say(f"Confirmed with {size_of(case)}: {out}")
        else:
            shutil.rmtree(out, ignore_errors=True)
        if not (case or is_stopped):
            candidate.status, candidate.attempts = "unconfirmed", candidate.attempts + 1
            say("It did not come back.")
        candidate.notes = notes
        self._save()
        if is_stopped:
            raise StoppedError("It was stopped while it confirmed a cause.")

    def _shrink(self, candidate: Candidate, out: Path) -> Shrunk:
        """On a fresh server with the round's options, whose code is not instrumented."""
        met_in = next(one for one in self._state.rounds if one.number == candidate.bundle_round)
        options = options_for(self._plan.options, met_in.setup)
        try:
            bundle = read_bundle(self._folder / candidate.bundle)
            settings = settings_for(bundle, replace(options, **dict.fromkeys(_ONLY_FOR_ROUNDS)))
            settings = with_operator_routes(settings)
            return shrink(bundle, settings, out, self._plan.budget, _SHRINK_TRIES)
        except UsageError as error:
            return Shrunk(None, False, False, [str(error)])

    def _save(self) -> None:
        text = msgspec.json.format(msgspec.json.encode(self._state)).decode()
        write_whole(self._folder / STATE, self._redactor.text(text), PRIVATE)
        lines = "".join(f"{line}\n" for line in sorted(self.coverage))
        write_whole(self._folder / COVERAGE, lines, PRIVATE)
