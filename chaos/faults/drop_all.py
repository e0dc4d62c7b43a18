from chaos.faults.orders import MassFault


class DropAll(MassFault):
    name = "drop-all"
    summary = "Reset every open request at the same moment, as a restarting proxy does."
    act = "rst"
