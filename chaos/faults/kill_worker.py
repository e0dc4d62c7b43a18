import signal

from chaos.faults.signals import LethalSignal


class KillWorker(LethalSignal):
    name = "kill-worker"
    summary = "SIGKILL a worker process."
    role = "worker"
    number = signal.SIGKILL
