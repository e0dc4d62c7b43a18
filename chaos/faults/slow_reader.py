from chaos.faults.base import SocketFault


class SlowReader(SocketFault):
    name = "slow-reader"
    summary = "Read a response at 5 KB/s for a while. It must still arrive whole."
    act = "slow-read"
    phases = ("submit", "first-token")
    share = 0.01
    lasts = 5.0
