import signal

from chaos.faults.signals import LethalSignal


class TermWorker(LethalSignal):
    name = "term-worker"
    summary = "SIGTERM a worker process."
    role = "worker"
    number = signal.SIGTERM
