"""Whether a finding of a replay is the bundle's."""

from chaos.checks.base import cause_of
from chaos.flights import Flight
from chaos.workloads.markers import markers_in

UNKNOWN_DEATH = "engine_death:unknown-cause"
FROM_THE_LOG = ("exception:", "cancelled_error", "cancel_scope")


def is_same(wanted: str, seen: str, sees_log: bool) -> bool:
    """A death whose cause one side could not read may be any death."""
    wanted, seen = cause_of(wanted), cause_of(seen)
    if wanted.startswith("engine_death") and seen.startswith("engine_death"):
        return wanted in (seen, UNKNOWN_DEATH) or (seen == UNKNOWN_DEATH and not sees_log)
    # The probe's word for one that the log, where it is read, tells more of.
    if wanted == "cancelled_error:escaped":
        return seen.startswith("cancelled_error")
    return wanted == seen


def leaks_within(sent: list[Flight]) -> bool:
    """An answer holds the marker of an earlier one of these, not just of an earlier trial."""
    for victim in (flight for flight in sent if flight.evidence):
        foreign = markers_in(" ".join(victim.evidence)) - markers_in(victim.body)
        sources = (one for one in sent if one.started < (victim.ended or 0))
        if any(marker in one.body for one in sources for marker in foreign):
            return True
    return False
