"""Whether a finding of a replay is the bundle's."""

from chaos.checks.base import Finding
from chaos.checks.deaths import DEATH, DEATH_AFTER_RESTART, UNKNOWN_CAUSE
from chaos.checks.escapes import ESCAPED
from chaos.checks.logged_errors import CANCELLED
from chaos.core.recorded_request import RecordedRequest
from chaos.workloads.markers import markers_in


def is_death(finding: Finding) -> bool:
    return finding.declared in (DEATH, DEATH_AFTER_RESTART)


def is_same(wanted: Finding, seen: Finding, sees_log: bool) -> bool:
    if wanted.cause == seen.cause:
        return True
    # A death whose cause one side could not read may be any death.
    if is_death(wanted) and is_death(seen):
        return wanted.detail == UNKNOWN_CAUSE or (seen.detail == UNKNOWN_CAUSE and not sees_log)
    # The probe's word for one that the log, where it is read, tells more of.
    return wanted.declared is ESCAPED and seen.declared is CANCELLED


def leaks_within(sent: list[RecordedRequest]) -> bool:
    """An answer holds the marker of an earlier one of these, not just of an earlier trial."""
    for victim in (request for request in sent if request.evidence):
        foreign = markers_in(" ".join(victim.evidence)) - markers_in(victim.body)
        sources = (one for one in sent if one.started < (victim.ended or 0))
        if any(marker in one.body for one in sources for marker in foreign):
            return True
    return False
