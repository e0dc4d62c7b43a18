from chaos.faults.base import SocketFault


class DisconnectFin(SocketFault):
    name = "disconnect-fin"
    summary = "Close a request's connection in good order (FIN), as a client that gives up does."
    act = "fin"
