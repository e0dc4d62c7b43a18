"""Labels the findings that are known defects of vLLM."""

import re
from collections.abc import Sequence, Set

from chaos.checks.base import Finding
from chaos.core.known_defects import Match, known_defects, needed_options_in
from chaos.state.history import History


def known_id(finding: Finding, history: History) -> str | None:
    """An older release has other defects with the same signatures, and so has another server."""
    if (load := history.load) is None:
        return None
    release = _numbers(load.server_version or "")
    options = needed_options_in(history.started.server_command) | {*load.server_options}
    for defect in known_defects().values():
        fits = any(is_match(match, finding, options, load.workloads) for match in defect.match)
        if fits and release >= _numbers(defect.releases[0]):
            return defect.id
    return None


def has_another_cause(finding: Finding, known: str | None) -> bool:
    """`known` is its signature's id in another run, whose release and options may differ."""
    defect = known_defects().get(known or "")
    return defect is not None and not any(_has_trigger(finding, match) for match in defect.match)


def is_match(match: Match, finding: Finding, options: Set[str], workloads: Sequence[str]) -> bool:
    return (
        _has_trigger(finding, match)
        and set(match.options) <= options
        and match.workload in (None, *workloads)
    )


def _has_trigger(finding: Finding, match: Match) -> bool:
    return (
        match.covers(finding.signature)
        and (not match.only_during or finding.occurrences.keys() <= set(match.only_during))
        and all(map(match.is_shown_in, finding.evidence or [finding.summary]))
    )


def _numbers(version: str) -> list[int]:
    found = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", version)
    return list(map(int, found.groups())) if found else []
