from chaos.faults.victims import VictimFault


class CancelStreamTask(VictimFault):
    name = "cancel-stream-task"
    summary = "Cancel the child task that streams one response."
