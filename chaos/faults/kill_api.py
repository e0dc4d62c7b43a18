import signal

from chaos.faults.signals import LethalSignal


class KillApi(LethalSignal):
    name = "kill-api"
    summary = "SIGKILL an API server process."
    role = "api"
    number = signal.SIGKILL
