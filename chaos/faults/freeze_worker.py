from chaos.faults.signals import Freeze


class FreezeWorker(Freeze):
    name = "freeze-worker"
    summary = "SIGSTOP a worker process, then SIGCONT."
    role = "worker"
