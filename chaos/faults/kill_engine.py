import signal

from chaos.faults.signals import LethalSignal


class KillEngine(LethalSignal):
    name = "kill-engine"
    summary = "SIGKILL an EngineCore process, as the out-of-memory killer would."
    role = "engine"
    number = signal.SIGKILL
