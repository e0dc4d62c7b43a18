"""Replays the findings that only one build's soak had, against both builds."""

from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple

from chaos.checks.base import Finding
from chaos.checks.deaths import HANG
from chaos.config.settings import Settings
from chaos.repro.driver import ReplayDriver
from chaos.repro.trials import run_trials
from chaos.store.bundle import Bundle, read_bundle
from chaos.upgrade.builds import Build
from chaos.upgrade.evidence import TRIES, Evidence, Trials
from chaos.util import clock
from chaos.util.errors import StoppedError, UsageError
from chaos.util.terminal import say

# Of each build's findings, the worst first.
MAX_REPLAYED = 20
_MAX_IN_VAIN = 3
Soaked = tuple[Build, Settings]


class Budget(NamedTuple):
    """After so long on one server, only findings that can change the answer are replayed."""

    seconds: float
    deciding: Container[str]


def gather_evidence(
    findings: Sequence[Finding], folder: Path, own: Soaked, other: Soaked, budget: Budget
) -> dict[str, Evidence]:
    """By signature. `findings` are those of the run in `folder`, which was of the `own` build."""
    evidence = {finding.signature: Evidence() for finding in findings}
    bundles: list[Bundle] = []
    for finding in findings:
        try:
            if len(bundles) == MAX_REPLAYED:
                raise UsageError(f"Only {MAX_REPLAYED} findings of each build are replayed.")
            bundles.append(_bundle_of(finding, folder))
        except UsageError as error:
            evidence[finding.signature].other.obstacle = str(error)

    def of(bundle: Bundle) -> Evidence:
        return evidence[bundle.finding.signature]

    # The other build first: most such findings are luck, and one hit there settles that.
    _replay(bundles, other, budget, lambda one: of(one).other, lambda one: of(one).is_shared)
    absent = [one for one in bundles if of(one).other.tries and not of(one).is_shared]
    _replay(absent, own, budget, lambda one: of(one).own, lambda one: of(one).is_confirmed)
    return evidence


def _bundle_of(finding: Finding, folder: Path) -> Bundle:
    bundle = read_bundle(folder / finding.bundle) if finding.bundle else None
    if not (bundle and (bundle.flights or bundle.faults)):
        raise UsageError("It has no requests that could be replayed.")
    if bundle.prompts_omitted:
        raise UsageError("--omit-prompts keeps its requests out of the bundle.")
    bundle.finding = finding
    return bundle


def _replay(
    bundles: Sequence[Bundle],
    against: Soaked,
    budget: Budget,
    trials_of: Callable[[Bundle], Trials],
    is_settled: Callable[[Bundle], bool],
) -> None:
    """One server takes them all, since a start on GPUs takes minutes."""
    build, soak = against

    async def job(driver: ReplayDriver) -> None:
        deadline = clock.now() + budget.seconds
        for number, bundle in enumerate(bundles, 1):
            trials, signature = trials_of(bundle), bundle.finding.signature
            if clock.now() > deadline and signature not in budget.deciding:
                trials.obstacle = f"There was no time to replay it on the {build.name} build."
                continue
            say(f"Finding {number} of {len(bundles)}: {signature}")
            try:
                await _try(driver, bundle, trials, is_settled)
            except UsageError as error:
                trials.obstacle = str(error)
            say(f"It showed in {trials} on the {build.name} build")

    if not bundles:
        return
    # A hang's bundle sets the timeouts that it needs.
    first = next((one for one in bundles if one.finding.declared is HANG), bundles[0])
    say(f"Replaying against the {build.name} build")
    try:
        result = run_trials(first, build.replay_settings(first, soak), job)
        if result.is_stopped:
            raise StoppedError
        failure = result.cut_short and f"The replays ended early: {result.cut_short}"
    except UsageError as error:
        failure = f"It could not be replayed on the {build.name} build. {error}"
    for trials in map(trials_of, bundles):
        trials.obstacle = trials.obstacle or (None if trials.tries else failure)


async def _try(
    driver: ReplayDriver, bundle: Bundle, trials: Trials, is_settled: Callable[[Bundle], bool]
) -> None:
    case = await driver.take(bundle)
    for sent in range(1, TRIES + 1):
        if await driver.shows(case):
            trials.hits, trials.tries = trials.hits + 1, trials.tries + 1
        elif driver.notes:
            trials.obstacle = driver.notes[0]
        elif why := await driver.why_in_vain(case):
            trials.obstacle = f"It had no chance to show: {why}."
        else:
            trials.tries += 1
        if is_settled(bundle) or sent - trials.tries >= _MAX_IN_VAIN:
            return
