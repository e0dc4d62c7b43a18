from chaos.faults.base import SocketFault


class DisconnectRst(SocketFault):
    name = "disconnect-rst"
    summary = "Reset a request's connection (RST), as a crashed client or a proxy does."
    act = "rst"
