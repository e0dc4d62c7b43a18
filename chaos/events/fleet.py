"""What only a fleet has."""

from chaos.events.base import Event
from chaos.util.text import OwnText


class Routed(Event):
    """The requests that a replica has finished for the router, since the last such event."""

    requests: int = 0
    in_flight: int = 0


class NotRejoined(Event):
    """The replica serves again, and the router sends it nothing."""

    waited: float


class DecodeWaited(Event):
    """This decode server did not answer a request whose prefill server was frozen."""

    fault: OwnText
    seconds: float
    health_says_ok: bool
