"""Groups incidents by signature, in bounded memory."""

from msgspec import Struct

from chaos.triage.incidents import Incident, IncidentKind

MAX_GROUPS = 1000
_GRAVEST_FIRST: tuple[IncidentKind, ...] = (
    "engine_death",
    "hang",
    "cancel_scope",
    "cancelled_error",
    "exception",
    "orderly_stop",
)


class Group(Struct):
    first: Incident
    log: str  # The log that holds the first.
    count: int = 0


class Summary:
    def __init__(self) -> None:
        self.counts: dict[IncidentKind, int] = dict.fromkeys(_GRAVEST_FIRST, 0)
        self.cancelled_as_context = 0
        self._groups: dict[str, Group] = {}
        self._sizes: dict[IncidentKind, int] = dict.fromkeys(_GRAVEST_FIRST, 0)

    def add(self, incident: Incident, log: str) -> None:
        kind = incident.kind
        self.counts[kind] += 1
        self.cancelled_as_context += incident.cancelled_as_context
        if incident.signature not in self._groups:
            # The limit is for each kind, so that noise never crowds out a death.
            if self._sizes[kind] >= MAX_GROUPS:
                note = f"Everything beyond the first {MAX_GROUPS} signatures."
                incident = Incident(kind, 0, ("others",), None, "", incident.line, note)
            self._sizes[kind] += 1
            self._groups.setdefault(incident.signature, Group(incident, log))
        self._groups[incident.signature].count += 1

    def groups(self) -> list[Group]:
        return sorted(self._groups.values(), key=lambda one: _GRAVEST_FIRST.index(one.first.kind))
