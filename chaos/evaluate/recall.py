"""What the recall probes could have detected, and how often each case of theirs was judged."""

from msgspec import Struct
from msgspec.structs import replace

from chaos.core.calibration import RECALL_CASES
from chaos.state.history import History


class RecallFigures(Struct):
    probes: int
    # In tokens.
    longest: int
    context_length: int
    # The probes whose passage the idle model copied.
    copied: int
    # Those that showed a wrong block in their passage, and the longest of them.
    detecting: int
    longest_detecting: int
    # Under load, by case.
    judged: dict[str, int]


def recall_of(history: History) -> RecallFigures | None:
    calibration = history.calibration
    if not (calibration and calibration.context_length):
        return None
    probes = calibration.probes
    detecting = [probe.tokens for probe in probes if probe.detects]
    return RecallFigures(
        probes=len(probes),
        longest=max((probe.tokens for probe in probes), default=0),
        context_length=calibration.context_length,
        copied=sum(probe.was_copied for probe in probes),
        detecting=len(detecting),
        longest_detecting=max(detecting, default=0),
        judged={case: history.requests.cases[case] for case in RECALL_CASES},
    )


def combined(parts: list[RecallFigures | None]) -> RecallFigures | None:
    known = [part for part in parts if part]
    judged = {case: sum(part.judged[case] for part in known) for case in RECALL_CASES}
    weakest = min(known, key=lambda part: part.detecting, default=None)
    return weakest and replace(weakest, judged=judged)
