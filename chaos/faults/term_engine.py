import signal

from chaos.faults.signals import LethalSignal


class TermEngine(LethalSignal):
    name = "term-engine"
    summary = "SIGTERM an EngineCore process."
    role = "engine"
    number = signal.SIGTERM
