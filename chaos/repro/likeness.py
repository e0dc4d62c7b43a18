"""Whether a finding of a replay is the bundle's."""

UNKNOWN_DEATH = "engine_death:unknown-cause"
FROM_THE_LOG = ("exception:", "cancelled_error", "cancel_scope")


def cause_of(signature: str) -> str:
    """Without the fault that was active, which shrinking may show to be beside the point."""
    return signature.partition("@")[0]


def is_same(wanted: str, seen: str, sees_log: bool) -> bool:
    """A death whose cause one side could not read may be any death."""
    wanted, seen = cause_of(wanted), cause_of(seen)
    if wanted.startswith("engine_death") and seen.startswith("engine_death"):
        return wanted in (seen, UNKNOWN_DEATH) or (seen == UNKNOWN_DEATH and not sees_log)
    return wanted == seen
