from chaos.faults.base import SocketFault


class TrickledUpload(SocketFault):
    name = "trickled-upload"
    summary = "Send a request's body in 20 pieces over a while. It must still be answered."
    act = "trickle"
    phases = ("upload",)
    share = 0.01
    lasts = 3.0
