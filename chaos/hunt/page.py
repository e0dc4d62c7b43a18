"""The one page that ends a hunt."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from chaos.checks.coverage import MAX_LOST
from chaos.evaluate.verdict import Result
from chaos.hunt.coverage import areas_of, named
from chaos.hunt.setups import DIMENSIONS, all_pairs
from chaos.hunt.state import Candidate, CauseStatus, HuntState
from chaos.report.answer_page import AnswerPage, Bullet
from chaos.report.words import counted, skip_lines
from chaos.util.durations import format_duration

_ANSWERS: dict[Result, str] = {"fail": "FOUND", "inconclusive": "UNDECIDED", "pass": "NOTHING NEW"}
_TITLES: dict[CauseStatus, str] = {
    "confirmed": "New, and confirmed on a fresh server",
    "unconfirmed": "Seen, but not confirmed",
    "untried": "Seen, and not yet tried on a fresh server",
    "logged": "Tracebacks in the log",
    "known": "Known defects",
    "waived": "Waived",
}


def page_of(
    state: HuntState, coverage: set[str], folder: Path, why_stopped: str | None
) -> AnswerPage:
    candidates = sorted(state.candidates, key=lambda candidate: candidate.severity != "error")
    sections = {
        title: [
            _bullet(candidate, state, folder)
            for candidate in candidates
            if candidate.status == status
        ]
        for status, title in _TITLES.items()
    }
    sections["Doubts"] = list(_doubts(state, folder))
    sections["Skipped in every round"] = list(map(Bullet, _always_skipped(state)))
    sections["Coverage"] = list(map(Bullet, _coverage(state, coverage)))
    sections["Set-ups that did not start"] = [
        Bullet(f"Round {one.number}: {one.setup}", (one.refusal,))
        for one in state.rounds
        if one.refusal and one.setup
    ]
    confirmed = sum(candidate.status == "confirmed" for candidate in candidates)
    left_open = list(_left_open(state))
    result: Result = "fail" if confirmed else "inconclusive" if left_open or why_stopped else "pass"
    why = [f"{counted(confirmed, 'new cause')} came back on a fresh server."] * bool(confirmed)
    why += left_open
    requests = sum(one.requests for one in state.rounds)
    why.append(
        f"It searched {state.subject} for {format_duration(state.seconds)}, with "
        f"{counted(sum(one.traces for one in state.rounds), 'trace')} and "
        f"{counted(requests, 'request')} in {counted(len(state.rounds), 'round')}."
    )
    if why_stopped:
        why.append(f"{why_stopped} To carry on, add --resume --out {shlex.quote(str(folder))}")
    return AnswerPage("hunt", _ANSWERS[result], result, why, sections)


def _left_open(state: HuntState) -> Iterator[str]:
    if undecided := sum(candidate.is_undecided for candidate in state.candidates):
        yield f"Not confirmed: {counted(undecided, 'cause')}."
    if suspicious := sum(one.suspects_the_server for one in state.rounds):
        yield f"A check had doubts in {counted(suspicious, 'round')}."
    elif sum(one.seconds for one in state.rounds if one.doubts) > MAX_LOST * state.seconds:
        yield f"Over {MAX_LOST:.0%} of its time was in rounds that tested too little."
    if not any(one.requests for one in state.rounds):
        yield "No load was sent."


def _doubts(state: HuntState, folder: Path) -> Iterator[Bullet]:
    for one in sorted(state.rounds, key=lambda one: not one.suspects_the_server):
        if doubts := [doubt for own in one.doubts.values() for doubt in own]:
            setup = f": {one.setup}" if one.setup else ""
            yield Bullet(f"Round {one.number}{setup}", (*doubts, f"See {folder / one.folder}."))


def _always_skipped(state: HuntState) -> Iterator[str]:
    if loaded := [one.skipped for one in state.rounds if one.seconds]:
        always = set.intersection(*({(skip.kind, skip.name) for skip in own} for own in loaded))
        yield from skip_lines("Skipped", (s for s in loaded[-1] if (s.kind, s.name) in always))


def _bullet(candidate: Candidate, state: HuntState, folder: Path) -> Bullet:
    if candidate.status in ("known", "waived"):
        return Bullet(f"{candidate.title} [{candidate.key}]")
    see = f"See {folder / state.round(candidate.rounds[0]).folder}."
    if candidate.status == "logged":
        return Bullet(f"{candidate.summary} {see}")
    details = [
        f"Signature: {', '.join(candidate.signatures) or candidate.signature}",
        f"Seen: {candidate.summary}",
        _where(candidate, state),
    ]
    details += candidate.notes
    if not candidate.bundle:
        details.append(f"It has no bundle to replay. {see}")
    elif not candidate.repro:
        details.append(f"Bundle: {shlex.quote(str(folder / candidate.bundle))}")
    return Bullet(f"{candidate.severity.upper()} {candidate.title}", tuple(details))


def _where(candidate: Candidate, state: HuntState) -> str:
    """What its set-ups have in common hints at the cause."""
    met_in = [one for one in state.rounds if one.number in candidate.rounds]
    choices = [set(one.setup.special if one.setup else ()) for one in met_in]
    shared = " ".join(sorted(set.intersection(*choices)))
    rounds = f"{len(met_in)} of {sum(bool(one.seconds) or one in met_in for one in state.rounds)}"
    return f"Rounds: {rounds}" + (f", always with {shared}" if shared else "")


def _coverage(state: HuntState, coverage: set[str]) -> Iterator[str]:
    for simulator in DIMENSIONS:
        if own := [one.pairs for one in state.served if one.simulator == simulator]:
            pairs = all_pairs(simulator)
            covered = len(pairs & set().union(*own))
            yield f"Pairs of options on the {simulator}: {covered:,} of {len(pairs):,}"
    if not coverage:
        yield "The code's coverage is measured only on the emulator and the stand-in."
        return
    for name, reached, branches in areas_of(coverage):
        yield f"{name}: {reached:,} of {branches:,} branches ({reached / max(1, branches):.0%})"
    yield f"Triton kernels: {len(named(coverage, 'kernel')):,}"
    steps = [set(name.split("+")) for name in named(coverage, "step")]
    preempting = sum("preemption" in step for step in steps)
    yield f"Kinds of scheduler step: {len(steps):,}, of which {preempting:,} preempt a request"
