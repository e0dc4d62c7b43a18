"""Faults that strike a share of the requests, each on its own socket."""

from chaos.faults.base import SocketFault


class DisconnectFin(SocketFault):
    name = "disconnect-fin"
    summary = "Close a request's connection in good order (FIN), as a client that gives up does."
    act = "fin"


class DisconnectRst(SocketFault):
    name = "disconnect-rst"
    summary = "Reset a request's connection (RST), as a crashed client or a proxy does."
    act = "rst"


class HalfClose(SocketFault):
    name = "half-close"
    summary = "Shut the sending half of a request's connection, and go on reading."
    act = "half-close"
    share = 0.02


class SlowReader(SocketFault):
    name = "slow-reader"
    summary = "Read a response at 5 KB/s for a while. It must still arrive whole."
    act = "slow-read"
    phases = ("submit", "first-token")
    share = 0.01
    lasts = 5.0


class StalledReader(SocketFault):
    name = "stalled-reader"
    summary = "Stop reading a response for a while. It must still arrive whole."
    act = "stop-reading"
    phases = ("submit", "first-token", "token", "tool-call")
    share = 0.01
    lasts = 5.0


class TrickledUpload(SocketFault):
    name = "trickled-upload"
    summary = "Send a request's body in 20 pieces over a while. It must still be answered."
    act = "trickle"
    phases = ("upload",)
    share = 0.01
    lasts = 3.0
