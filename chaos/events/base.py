"""What every event has."""

from msgspec import Struct


class _OfReplica(Struct, kw_only=True):
    # Each server of a run has a whole series of events of its own, from RunStarted on.
    replica: int = 0


class Event(_OfReplica, tag=True, tag_field="event", omit_defaults=True):
    at: float
