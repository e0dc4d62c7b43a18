from chaos.faults.orders import MassFault


class StallAllReaders(MassFault):
    name = "stall-all-readers"
    summary = "Stop reading every open response for a while. Each must still arrive whole."
    act = "stop-reading"
    lasts = 10.0
