"""Faults, and what they brought about."""

from typing import Literal

from chaos.events.base import Event
from chaos.util.text import OwnText

# The ways in which a request can suffer that a fault may excuse. Corrupt output is not one.
Harm = Literal[
    "error",
    "cut",
    "unreachable",
    "stall",
    "abort",  # the answer ends early, and says that it was aborted
    "paused",  # the server turns it away, and says that it is paused
    "no-adapter",  # a 404 for the adapter that is the fault's subject
]


class FaultFired(Event):
    """Written before the fault acts."""

    number: int
    fault: OwnText
    lethal: bool = False
    # It asks the server to stop, so what follows is no crash.
    orderly: bool = False
    excuses: list[Harm] = []
    # Its place in the schedule, unless someone pressed its button.
    place: int | None = None
    # What it acts on, where its excuses hold for that alone.
    subject: OwnText = ""


class FaultEnded(Event):
    number: int
    fault: OwnText
    # What it hit, or why it hit nothing.
    detail: OwnText
    took_effect: bool
    # The run ended before it had lasted, so it does not count, and a resumed run fires it again.
    was_cut_short: bool = False

    @property
    def state(self) -> Literal["over", "missed", "cut short"]:
        return "cut short" if self.was_cut_short else "over" if self.took_effect else "missed"


class Resumed(Event):
    """The first token after a fault that the server lived through."""

    fault: OwnText
    after: float


class HealthyWhileSilent(Event):
    fault: OwnText
    silent_for: float


class CausePlanted(Event):
    """A fault is about to raise an error inside the server. If that dies, its log must say why."""

    fault: OwnText
    # What the cause must contain.
    text: OwnText = ""


class ActionFailed(Event):
    """An operator's action did not have the effect that it must have."""

    fault: OwnText
    # The name of a kind of finding, and the route that it is about.
    kind: OwnText
    route: OwnText
    evidence: str
    # When the action began.
    since: float


class VictimFate(Event):
    """What became of the one request that a task fault struck."""

    fault: OwnText
    streamed: bool
    # None if it was still waiting.
    client_got: OwnText | None
    # The server no longer holds it or generates for it.
    released: bool
    # None with no probe in the workers.
    tokens_after: int | None = None
