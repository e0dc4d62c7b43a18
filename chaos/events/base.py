"""What every event has."""

from msgspec import Struct

from chaos.util.errors import UsageError

# Begins the stored name of a plugin's event, so that it clashes with none of ours.
OF_A_PLUGIN = "plugin:"
# By stored name.
EVENTS: dict[str, type["Event"]] = {}


class _OfReplica(Struct, kw_only=True):
    # Each server of a run has a whole series of events of its own, from RunStarted on.
    replica: int = 0


class Event(_OfReplica, tag=True, tag_field="event", omit_defaults=True):
    """Subclass this with annotated fields; that registers it."""

    at: float

    def __init_subclass__(cls) -> None:
        if EVENTS.setdefault(stored_name(cls), cls) is not cls:
            raise UsageError(f"There is already an event named {cls.__name__!r}.")


def stored_name(kind: type[Event]) -> str:
    is_ours = kind.__module__.startswith("chaos.")
    return kind.__name__ if is_ours else OF_A_PLUGIN + kind.__name__


class UnknownEvent(Event):
    """Stands for the stored event of a plugin that is not loaded."""
