from chaos.faults.victims import VictimFault
from chaos.scenario import FaultChoice


class CancelRequestTask(VictimFault):
    name = "cancel-request-task"
    summary = "Cancel the ASGI task of one request, as a timeout in a middleware would."

    class Options(VictimFault.Options, frozen=True):
        streamed: bool = False

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        self.streamed = self.options.streamed
