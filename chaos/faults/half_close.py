from chaos.faults.base import SocketFault


class HalfClose(SocketFault):
    name = "half-close"
    summary = "Shut the sending half of a request's connection, and go on reading."
    act = "half-close"
    share = 0.02
