from chaos.faults.base import SocketFault


class StalledReader(SocketFault):
    name = "stalled-reader"
    summary = "Stop reading a response for a while. It must still arrive whole."
    act = "stop-reading"
    phases = ("submit", "first-token", "token", "tool-call")
    share = 0.01
    lasts = 5.0
