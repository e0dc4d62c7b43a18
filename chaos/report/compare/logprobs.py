"""Whether two builds, when idle, gave the same logprobs for the same fixed probes."""

from itertools import cycle

from msgspec import Struct

from chaos.core.calibration import DIFFERING_FIXED_TOKENS, FIXED_TOKENS, fixed_difference
from chaos.core.findings import signature_of
from chaos.evaluate.policy import is_waived
from chaos.evaluate.rates import Estimate
from chaos.protocol.kinds import SCORES_DIFFER
from chaos.report.compare.change import Change
from chaos.report.compare.side import Side

# For a waiver, where the change is meant.
SIGNATURE = signature_of(SCORES_DIFFER.name, ["since-old-run"])


class ProbeChange(Struct):
    tokens: int
    # In nats: what several of its tokens differ by.
    difference: float
    was_copied: bool
    is_copied: bool
    # It took another number of words to reach that length, as when a build drops the first token.
    is_tokenized_differently: bool


class LogprobChanges(Struct):
    compared: int = 0
    tolerance: float = 0.0
    differing: list[ProbeChange] = []
    why_not_compared: str = ""

    def __str__(self) -> str:
        if self.why_not_compared:
            return f"The logprobs are not comparable: {self.why_not_compared}."
        rule = f"{DIFFERING_FIXED_TOKENS} of {FIXED_TOKENS} tokens off by over {self.tolerance:.2f}"
        if not self.differing:
            return f"The logprobs agree in {self.compared} fixed probes: none has {rule} nats."
        lengths = [probe.tokens for probe in self.differing]
        lost = sum(probe.was_copied and not probe.is_copied for probe in self.differing)
        retokenized = sum(probe.is_tokenized_differently for probe in self.differing)
        return (
            f"The logprobs differ in {len(lengths)} of {self.compared} fixed probes, of "
            f"{min(lengths):,} to {max(lengths):,} tokens, by up to "
            f"{max(probe.difference for probe in self.differing):.2f} nats "
            f"(tolerance: {self.tolerance:.2f}). "
            + f"The model no longer copies the passage in {lost}. " * bool(lost)
            + f"The prompt is tokenized differently in {retokenized}. " * bool(retokenized)
            + f"If the model was meant to change, waive {SIGNATURE}."
        )


def compare_logprobs(old: Side, new: Side) -> LogprobChanges:
    """Each server of the new run is compared with one of the old."""
    if reason := _why_not_comparable(old, new):
        return LogprobChanges(why_not_compared=reason)
    found = LogprobChanges(
        tolerance=max(one.tolerance for one in old.calibrations + new.calibrations)
    )
    for earlier, later in zip(cycle(old.calibrations), new.calibrations):
        known = {(probe.seed, probe.tokens): probe for probe in earlier.probes}
        for now in later.probes:
            if before := known.get((now.seed, now.tokens)):
                found.compared += 1
                nats = round(fixed_difference(before.scores, now.scores), 3)
                is_other_text = before.checksum != now.checksum
                if is_other_text or nats > found.tolerance:
                    copied = before.was_copied, now.was_copied
                    found.differing.append(ProbeChange(now.tokens, nats, *copied, is_other_text))
    if not found.compared:
        return LogprobChanges(why_not_compared="no probe has the same length in both runs")
    return found


def _why_not_comparable(old: Side, new: Side) -> str | None:
    if lacking := [name for name, side in (("old", old), ("new", new)) if not side.calibrations]:
        whose = f"the {lacking[0]} run has no" if len(lacking) == 1 else "neither run has"
        return f"{whose} probes of the workload integrity"
    if old.verdict.model != new.verdict.model:
        return "the runs are of different models"
    simulators = {side.verdict.simulator and side.verdict.simulator.name for side in (old, new)}
    if len(simulators) > 1:
        return "only one of the runs used the emulator"
    # The emulator's are the same in every start.
    if not any(simulators) and any(s.started.scenario.server.random_weights for s in (old, new)):
        return "random weights may differ between starts"
    return None


def logprob_changes(found: LogprobChanges, new: Side) -> list[Change]:
    if not found.compared:
        return []
    count = len(found.differing)
    return [
        Change(
            "Fixed probes with other logprobs",
            "count",
            0,
            count,
            Estimate(count, count, count),
            "worse" if count else "same",
            regression=bool(count) and not is_waived(SIGNATURE, new.started.scenario.waivers),
        )
    ]
