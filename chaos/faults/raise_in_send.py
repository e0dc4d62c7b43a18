from chaos.faults.probed import ExceptionName
from chaos.faults.victims import VictimFault
from chaos.target.probe import Line


class RaiseInSend(VictimFault):
    name = "raise-in-send"
    summary = "Raise an exception inside the send of one streamed response."

    class Options(VictimFault.Options, frozen=True):
        exception: ExceptionName = "OSError"

    async def hit(self, line: Line, marker: str) -> None:
        await line.ask(RaiseInSend.name, marker=marker, exception=self.options.exception)
